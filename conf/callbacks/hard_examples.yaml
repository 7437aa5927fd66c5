# @package _global_
defaults:
  - override /sampler: weighted

callbacks:
  hard_examples:
    _target_: pipeline.callbacks.hard_examples.HardExamples
    memory: 0.5
    uniform: 0.5
    most: 10
