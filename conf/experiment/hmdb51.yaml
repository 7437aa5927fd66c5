# @package _global_
# The UCF101 recipe, on HMDB51.
defaults:
  - ucf101
  - override /data: hmdb51
  - _self_
