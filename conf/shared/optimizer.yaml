# @package optimizer
warmup_epochs: 0
decay: constant # or cosine, which reaches 0 at the last epoch
max_grad_norm: null
