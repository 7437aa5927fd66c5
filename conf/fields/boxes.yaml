boxes:
  _target_: pipeline.loading.fields.boxes.Boxes
