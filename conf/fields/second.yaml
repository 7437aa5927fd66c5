second:
  _target_: pipeline.domains.self_supervised.second.SecondClip
  own_box: second
  random: true
