defaults: [/shared/model, _self_]

_target_: pipeline.models.base.Tiny
width: 16
