defaults: [/shared/model, _self_]

_target_: pipeline.domains.self_supervised.next_frames.Forecaster
width: 32
history: 3 # frames
