# @package optimizer
warmup_epochs: 0
decay: constant
min_lr: 0
max_grad_norm: null
layer_decay: 1.0
