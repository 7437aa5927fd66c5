# @package fields
defaults:
  - /fields/action@_here_
  - _self_

frame_index:
  _target_: pipeline.loading.fields.episode.FrameIndex
observation.state_is_pad:
  _target_: pipeline.loading.fields.episode.HistoryIsPad
task:
  _target_: pipeline.loading.fields.episode.TaskText
