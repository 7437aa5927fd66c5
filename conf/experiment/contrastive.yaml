# @package _global_
# Learns from unlabelled video that two clips of one video belong together.
defaults:
  - override /collate: clip_crop
  - override /fields: [second]
  - override /task: contrastive

batch_size: 32
optimizer:
  lr: 0.001
