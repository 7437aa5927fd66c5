# @package fields
defaults:
  - /fields/action@_here_
  - _self_

frame_index:
  _target_: pipeline.domains.robots.episode_fields.FrameIndex
observation.state_is_pad:
  _target_: pipeline.domains.robots.episode_fields.HistoryIsPad
task:
  _target_: pipeline.domains.robots.episode_fields.TaskText
