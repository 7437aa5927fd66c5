defaults: [/shared/model, _self_]

_target_: pipeline.models.policy.Policy
width: 256
