# @package _global_
# A few hundred clips of your own, in a minute on a CPU, with nothing to download.
defaults:
  - override /data: folder
  - override /collate: clip_crop
  - override /model: motion

epochs: 5
sampler:
  val_clips_per_video: 4
clip:
  stride: 2
collate:
  flip: ${safe_to_flip:}
optimizer:
  lr: 0.001
  decay: cosine
