defaults: [/shared/model, _self_]

_target_: pipeline.models.small.Linear
standardize: true
