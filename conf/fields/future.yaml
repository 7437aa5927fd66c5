future:
  _target_: pipeline.domains.self_supervised.next_frames.FutureFrames
  length: 2 # frames
