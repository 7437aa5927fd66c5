_target_: pipeline.sampling.AllWindows
start_every: 1
shuffle: true
val_clips_per_video: 1
