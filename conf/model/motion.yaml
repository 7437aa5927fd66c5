defaults: [/shared/model, _self_]

_target_: pipeline.training.motion.Motion
width: 16
