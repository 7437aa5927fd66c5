# @package _global_
# Trains from ImageNet weights on GPUs. A starting point: its accuracy has not been measured.
defaults:
  - override /data: kinetics
  - override /clip: segments
  - override /collate: clip_crop
  - override /model: tsm
  - override /optimizer: sgd

epochs: 50
batch_size: 64
checkpoint_every: 500
data:
  short_side: 256
  max_bad_fraction: 0.3 # many of the listed videos are no longer online
sampler:
  clips_per_video: 1
collate:
  flip: ${safe_to_flip:}
model:
  dropout: 0.5
optimizer:
  lr: 0.02
  warmup_epochs: 2
  decay: cosine
  max_grad_norm: 20
task:
  label_smoothing: 0.1
