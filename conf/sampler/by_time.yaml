_target_: pipeline.timeline.samplers.ByTime
balance: true
min_clips: 1000 # in a pass
