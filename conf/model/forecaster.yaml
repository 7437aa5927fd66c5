defaults: [/shared/model, _self_]

_target_: pipeline.tasks.next_frames.Forecaster
width: 32
history: 3 # frames
