wandb:
  _target_: pipeline.callbacks.wandb.WandB
  project: clipline
  mode: null
