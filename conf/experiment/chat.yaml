# @package _global_
# Fine-tunes a video-language model with LoRA, on questions and answers, captions or conversations.
defaults:
  - override /data: questions
  - override /clip: segments
  - override /collate: center_crop
  - override /fields: [times, tokens]
  - override /model: chat
  - override /task: chat

epochs: 2
batch_size: 2
sampler:
  clips_per_video: 1
clip:
  frames: 4 # few enough for a CPU
optimizer:
  lr: 0.0005
  warmup_epochs: 0.1
  decay: cosine
  max_grad_norm: 1
