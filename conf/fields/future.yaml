future:
  _target_: pipeline.domains.self_supervised.future.FutureFrames
  length: 2 # frames
