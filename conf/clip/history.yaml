_target_: pipeline.sampling.clips.history.History
frames: 1
stride: 1
