frame_labels:
  _target_: pipeline.loading.fields.frame_labels.FrameLabels
