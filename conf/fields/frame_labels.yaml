frame_labels:
  _target_: pipeline.timeline.field.FrameLabels
