# @package _global_
# Long recordings and a table of intervals: learns when each class occurs.
defaults:
  - override /data: recordings
  - override /sampler: by_time
  - override /collate: resize
  - override /fields: [frame_labels]
  - override /model: motion
  - override /task: timeline

epochs: 5
clip:
  stride: 1
  fps: 10
optimizer:
  lr: 0.002
  warmup_epochs: 0.3
  decay: cosine
