_target_: pipeline.sampling.curricula.stock.Multigrid
cycles: 1
finish: 0.25
batch_growth: 0.25
multiple: 8
