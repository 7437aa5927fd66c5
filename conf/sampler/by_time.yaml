_target_: pipeline.sampling.samplers.by_time.ByTime
balance: true
min_clips: 1000
