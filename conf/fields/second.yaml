second:
  _target_: pipeline.loading.fields.second.SecondClip
  own_box: second
  random: true
