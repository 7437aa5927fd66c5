second:
  _target_: pipeline.loading.second_clip.SecondClip
