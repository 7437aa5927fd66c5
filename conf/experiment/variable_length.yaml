# @package _global_
# One clip length for a batch, and another for the next.
defaults:
  - override /clip: variable
