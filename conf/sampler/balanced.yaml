defaults: [per_video, _self_]

_target_: pipeline.sampling.samplers.balanced.Balanced
