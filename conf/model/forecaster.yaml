defaults: [/shared/model, _self_]

_target_: pipeline.domains.self_supervised.forecaster.Forecaster
width: 32
history: 3 # frames
