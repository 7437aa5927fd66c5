_target_: pipeline.sampling.samplers.per_video.PerVideo
clips_per_video: 4
clips_together: 1
val_clips_per_video: 1
block: null
column: null
weighted: false
