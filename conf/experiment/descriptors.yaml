# @package _global_
# Classifies .pt or .npy files.
defaults:
  - override /data: descriptors
  - override /collate: stack
  - override /model: mlp
