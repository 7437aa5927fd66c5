defaults: [/shared/model, _self_]

_target_: pipeline.models.tiny.Tiny
width: 16
