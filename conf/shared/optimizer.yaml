# @package optimizer
warmup_epochs: 0
decay: constant # or cosine, which reaches 0 at the last epoch
max_grad_norm: null
layer_decay: 1.0 # 0.75: each layer learns at 0.75 times the rate of the one after it
