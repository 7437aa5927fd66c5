tube_mask:
  _target_: pipeline.loading.fields.tube_mask.TubeMask
  patch: 8
  share: 0.75
  random: true
