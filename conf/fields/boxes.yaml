boxes:
  _target_: pipeline.domains.boxes.field.Boxes
