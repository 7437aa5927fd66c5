times:
  _target_: pipeline.loading.fields.times.Times
