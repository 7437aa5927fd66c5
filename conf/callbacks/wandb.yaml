wandb:
  _target_: pipeline.callbacks.wandb.WandB
  project: clipline
  mode: null # online, offline or disabled; null: as WANDB_MODE says
