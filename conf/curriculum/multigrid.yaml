_target_: pipeline.sampling.curricula.stock.Multigrid
cycles: 1
finish: 0.2
least_steps: 10000
multiple: 8
