_target_: pipeline.sampling.curricula.stock.Stages
stages:
  - {until: 0.5, frames: 4, size: 32}
  - {until: 1}
