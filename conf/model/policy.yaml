defaults: [/shared/model, _self_]

_target_: pipeline.domains.robots.model.Policy
width: 256
