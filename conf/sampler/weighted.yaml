defaults: [per_video, _self_]

_target_: pipeline.sampling.samplers.weighted.Weighted
weighted: true
