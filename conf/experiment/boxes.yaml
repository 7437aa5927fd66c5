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
collate: # so that validation sees every box, even where training crops
  whole_frame: true
  center_fraction: 1.0
optimizer:
  warmup_epochs: 0.3
  decay: cosine
