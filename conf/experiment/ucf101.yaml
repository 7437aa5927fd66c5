# @package _global_
# Fine-tunes Kinetics weights on a GPU. A starting point: its accuracy has not been measured.
defaults:
  - override /data: ucf101
  - override /collate: clip_crop
  - override /model: r2plus1d_18
  - override /optimizer: sgd

epochs: 15
batch_size: 32
checkpoint_every: 500
sampler:
  clips_per_video: 2
collate:
  flip: ${safe_to_flip:}
model:
  dropout: 0.5
optimizer:
  lr: 0.005
  warmup_epochs: 1
  decay: cosine
  max_grad_norm: 40
