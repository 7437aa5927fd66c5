second:
  _target_: pipeline.loading.fields.second.SecondClip
