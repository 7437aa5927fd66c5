defaults:
  - folder
  - _self_
  - optional /shared/mix@_global_: ${task} # a task may say what kind of dataset each root is

_target_: pipeline.catalog.sources.mix.Mix
root: null
roots: []
sources: {}
weights: null
same_numbers: false
