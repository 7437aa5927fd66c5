defaults: [/shared/model, _self_]

_target_: pipeline.training.linear.Linear
standardize: true
