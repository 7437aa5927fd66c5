_target_: pipeline.domains.timelines.sampler.ByTime
balance: true
min_clips: 1000
