_target_: pipeline.training.parallel.ddp.DDP
recompute: false
block_parameters: 1000000
find_unused_parameters: true
