times:
  _target_: pipeline.loading.fields.simple.Times
