action:
  _target_: pipeline.domains.robots.action_field.ActionChunk
  length: 16
  stream: action
action_is_pad:
  _target_: pipeline.domains.robots.action_field.ActionIsPad
  length: ${..action.length}
  stream: ${..action.stream}
