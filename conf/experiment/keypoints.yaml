# @package _global_
# Finds named points, from DeepLabCut's table or COCO's keypoints.
defaults:
  - override /data: keypoints
  - override /clip: around
  - override /collate: resize
  - override /augment: light
  - override /fields: [points]
  - override /task: keypoints

epochs: 6
steps_per_epoch: 60
batch_size: 16
clip:
  frames: 1
collate:
  size: 128
  whole_frame: true # so that validation sees every point, even where training crops
  center_fraction: 1.0
optimizer:
  warmup_epochs: 0.3
  decay: cosine
