defaults: [/shared/model, _self_]

_target_: pipeline.models.motion.Motion
width: 16
