# @package _global_
# What `clipline search` starts from. It sets the clip to suit the model.
defaults:
  - override /data: folder
  - override /collate: center_crop
  - override /model: video_text

batch_size: 8
