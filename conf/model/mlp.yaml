defaults: [/shared/model, _self_]

_target_: pipeline.models.small.MLP
width: 128
standardize: true # differs from the class, whose callers in Python standardize for themselves
