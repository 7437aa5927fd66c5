# @package _global_
# Four new clips of every video in each epoch, from workers that are never restarted.
defaults:
  - override /sampler: per_video
  - override /loader: persistent_shared
