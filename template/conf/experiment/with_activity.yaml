# @package _global_
# The default, with a field of this project's as the model's second input.
defaults:
  - default
  - override /fields: [activity]
  - _self_

model:
  extra_inputs: [activity]
