# @package _global_
# A pretrained model on a few hundred clips of your own, small enough for a CPU. It needs the `timm` extra.
defaults:
  - override /data: folder
  - override /clip: segments
  - override /collate: clip_crop
  - override /model: tsm

epochs: 5
batch_size: 8
sampler:
  clips_per_video: 2
  val_clips_per_video: 2
collate:
  size: 112
  flip: ${safe_to_flip:}
model:
  dropout: 0.3
  freeze: [conv1, bn1, layer1]
optimizer:
  lr: 0.0005
  weight_decay: 0.05
  warmup_epochs: 0.5
  decay: cosine
  max_grad_norm: 5
task:
  label_smoothing: 0.1
