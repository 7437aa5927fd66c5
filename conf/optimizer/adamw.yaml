defaults: [/shared/optimizer, _self_]

_target_: pipeline.training.AdamW
lr: 0.003
weight_decay: 0.01
betas: [0.9, 0.999]
