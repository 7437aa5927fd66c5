# @package _global_
# Learns the actions of each box in AVA's table.
defaults:
  - override /data: boxes
  - override /clip: around
  - override /collate: resize
  - override /fields: [boxes]
  - override /model: motion
  - override /task: boxes

epochs: 3
optimizer:
  warmup_epochs: 0.3
  decay: cosine
