# @package optimizer
warmup_epochs: 0
decay: constant
max_grad_norm: null
layer_decay: 1.0
