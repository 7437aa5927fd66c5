wandb:
  _target_: pipeline.callbacks.loggers.WandB
  project: clipline
  mode: null
