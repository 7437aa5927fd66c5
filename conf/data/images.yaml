# @package _global_
defaults:
  - /shared/data
  - _self_

data:
  _target_: pipeline.catalog.sources.pictures.Images
  root: null # null: generated on first use
  short_side: null
  bit_depth: null

model:
  expects:
    frames: 1 # which clip.frames follows
