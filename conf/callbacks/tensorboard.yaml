tensorboard:
  _target_: pipeline.callbacks.tensorboard.TensorBoard
