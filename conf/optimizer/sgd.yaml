defaults: [/shared/optimizer, _self_]

_target_: pipeline.training.optimizers.stock.SGD
lr: 0.01 # differs from the class, whose 0.001 is for callers in Python
weight_decay: 0.0001 # differs from the class, which has none
momentum: 0.9
nesterov: false
