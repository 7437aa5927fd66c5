# @package _global_
# Epochs shorter than a pass. Training and validation each go on where they stopped.
defaults:
  - netcdf
  - _self_

epochs: 8
steps_per_epoch: 50
val_steps_per_epoch: 10
