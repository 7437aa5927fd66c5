# @package _global_
# Learns from unlabelled video to draw the patches that are hidden in all frames of a clip.
defaults:
  - override /collate: clip_crop
  - override /fields: [tube_mask]
  - override /task: masked

epochs: 10
optimizer:
  warmup_epochs: 0.3
  decay: cosine
