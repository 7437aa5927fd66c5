action:
  _target_: pipeline.loading.fields.action.ActionChunk
  length: 16
  stream: action
action_is_pad:
  _target_: pipeline.loading.fields.action.ActionIsPad
  length: ${..action.length}
  stream: ${..action.stream}
