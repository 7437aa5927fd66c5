tensorboard:
  _target_: pipeline.callbacks.loggers.TensorBoard
