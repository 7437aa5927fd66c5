points:
  _target_: pipeline.domains.keypoints.field.Points
  swaps: null
to_full_size:
  _target_: pipeline.domains.keypoints.field.ToFullSize
