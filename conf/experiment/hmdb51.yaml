# @package _global_
# The UCF101 recipe, on HMDB51. A starting point: its accuracy has not been measured.
defaults:
  - ucf101
  - override /data: hmdb51
  - _self_
