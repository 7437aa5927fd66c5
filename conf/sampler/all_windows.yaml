_target_: pipeline.sampling.samplers.all_windows.AllWindows
start_every: 1
shuffle: true
val_start_every: null
val_clips_per_video: 1
