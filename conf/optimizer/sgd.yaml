defaults: [/shared/optimizer, _self_]

_target_: pipeline.training.SGD
lr: 0.01
weight_decay: 0.0001
momentum: 0.9
nesterov: false
