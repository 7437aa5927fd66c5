future:
  _target_: pipeline.loading.future_frames.FutureFrames
  length: 2 # frames
