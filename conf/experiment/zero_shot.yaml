# @package _global_
# Classifies by the names of the classes. With epochs above 0, it goes on to learn from your labels.
defaults:
  - override /data: folder
  - override /clip: segments
  - override /collate: center_crop
  - override /model: video_text
  - override /task: zero_shot

epochs: 0
batch_size: 8
sampler:
  clips_per_video: 1
model:
  freeze: ['*'] # only the classes' embeddings learn
optimizer:
  lr: 0.0005
  decay: cosine
