ema:
  _target_: pipeline.callbacks.ema.EMA
  decay: 0.999
