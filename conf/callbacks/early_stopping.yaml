early_stopping:
  _target_: pipeline.callbacks.early_stopping.EarlyStopping
  metric: null
  mode: null
  patience: 3 # epochs
  min_delta: 0
