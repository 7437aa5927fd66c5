early_stopping:
  _target_: pipeline.callbacks.early_stopping.EarlyStopping
  metric: null # null: what picks best.pt
  mode: null # min or max
  patience: 3 # epochs
  min_delta: 0
