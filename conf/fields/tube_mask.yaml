tube_mask:
  _target_: pipeline.domains.self_supervised.masked.TubeMask
  patch: 8
  share: 0.75
  random: true
