points:
  _target_: pipeline.loading.fields.points.Points
  swaps: null
to_full_size:
  _target_: pipeline.loading.fields.points.ToFullSize
