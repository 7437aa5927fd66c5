_target_: pipeline.training.parallel.fsdp.FSDP
recompute: false
block_parameters: 1000000
overlap_saving: null
