_target_: pipeline.sampling.samplers.weighted.Weighted
clips_per_video: 4 # on average
val_clips_per_video: 1
column: null # of the table, with each item's first weight; null: equal weights
