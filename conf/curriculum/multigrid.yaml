_target_: pipeline.sampling.curricula.stock.Multigrid
cycles: 1
finish: 0.25
max_batch_factor: 16
multiple: 8
