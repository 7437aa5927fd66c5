defaults: [/shared/model, _self_]

_target_: pipeline.models.forecaster.Forecaster
width: 32
history: 3 # frames
