frame_labels:
  _target_: pipeline.domains.timelines.field.FrameLabels
