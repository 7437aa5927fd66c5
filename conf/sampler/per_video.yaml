_target_: pipeline.sampling.samplers.per_video.PerVideo
clips_per_video: 4
clips_together: 1
val_clips_per_video: 1
block: null # items that give all their clips of a pass before the next ones give any
column: null # of the table, with each item's first weight; null: equal weights
weighted: false # whether training may set the items' weights
