# @package _global_
# Regression on single rows of NetCDF files.
defaults:
  - override /data: netcdf
  - override /sampler: stream
  - override /clip: row
  - override /collate: stack
  - override /model: mlp
  - override /task: regression

batch_size: 256
epochs: 3
