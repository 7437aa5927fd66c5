masks:
  _target_: pipeline.loading.fields.masks.Masks
  stream: masks
  folders: [JPEGImages, Annotations]
  white_class: null
  as_stored: false
