mlflow:
  _target_: pipeline.callbacks.mlflow.MLflow
  experiment: clipline
  dir: null
