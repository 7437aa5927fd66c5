_target_: pipeline.sampling.PerVideo
clips_per_video: 4
clips_together: 1
val_clips_per_video: 1
