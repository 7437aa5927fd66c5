# @package _global_
# data=mix with task=imitation: each root is a LeRobot dataset.
defaults:
  - /shared/episode@_global_.fields
  - _self_

data:
  _target_: pipeline.domains.robots.mix.LeRobotMix
  episodes: null
  cameras: null
  depth: mm
  state: null
  action: null
  believe: []
