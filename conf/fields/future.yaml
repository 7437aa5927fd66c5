future:
  _target_: pipeline.loading.fields.future.FutureFrames
  length: 2 # frames
