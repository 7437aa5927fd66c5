# @package _global_
# Each descriptor file is loaded once, for all workers and for later runs.
defaults:
  - descriptors
  - override /cache: shared
  - _self_

loader:
  num_workers: 4
