# @package _global_
# A robot's episodes in LeRobot's format: learns the next actions from the cameras and the state.
defaults:
  - override /data: lerobot
  - override /sampler: all_windows
  - override /clip: history
  - override /collate: resize
  - override /model: policy
  - override /task: imitation

epochs: 6
batch_size: 64
sampler:
  val_start_every: 1
clip:
  frames: 2 # the change of the state says where the robot is going
collate:
  size: [48, 64]
model:
  dropout: 0.2
optimizer:
  lr: 0.002
  warmup_epochs: 0.3
  decay: cosine
