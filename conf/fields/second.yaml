second:
  _target_: pipeline.domains.self_supervised.contrastive.SecondClip
  own_box: second
  random: true
