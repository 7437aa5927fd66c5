# @package _global_
# Learns from unlabelled video to draw the frames that follow a clip.
defaults:
  - override /collate: clip_crop
  - override /fields: [future]
  - override /model: forecaster
  - override /task: next_frames

clip:
  frames: 4
