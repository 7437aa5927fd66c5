masks:
  _target_: pipeline.domains.masks.field.Masks
  stream: masks
  folders: [JPEGImages, Annotations]
  white_class: null
  as_stored: false
