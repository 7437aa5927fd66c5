defaults:
  - folder
  - /shared/episode@_global_.fields
  - _self_
  - override /collate@_global_.collate: resize # a random crop would hide where the robot is

_target_: pipeline.domains.robots.source.LeRobot
root: null # null: generated on first use
episodes: null
cameras: null
depth: mm
state: null
action: null
believe: []
