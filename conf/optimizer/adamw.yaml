defaults: [/shared/optimizer, _self_]

_target_: pipeline.training.optimizers.stock.AdamW
lr: ${suited_rate:} # differs from the class, whose 0.001 is for callers in Python
weight_decay: 0.01 # differs from the class, which has none
betas: [0.9, 0.999]
