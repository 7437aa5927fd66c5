# @package _global_
defaults:
  - override /sampler: weighted

sampler:
  weighted: true # for a sampler that the command line chooses

callbacks:
  hard_examples:
    _target_: pipeline.callbacks.hard_examples.HardExamples
    memory: 0.5
    uniform: 0.5
    most: 10
