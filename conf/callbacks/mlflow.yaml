mlflow:
  _target_: pipeline.callbacks.mlflow.MLflow
  experiment: clipline
  dir: null # null: MLFLOW_TRACKING_URI if that is set, or else mlruns
