# @package _global_
# Samples that a function makes at one length for a batch, and at another for the next.
defaults:
  - override /data: generated
  - override /clip: variable
  - override /collate: stack
  - override /model: mlp
