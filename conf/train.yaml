# Every key is described in docs/reference/config.md.
defaults:
  - _self_
  - sampler: per_video
  - clip: dense
  - collate: batch_crop
  - data: synthetic # after collate, so that a kind of data can choose another
  - augment: none
  - fields: []
  - loader: sampler_driven
  - cache: auto
  - model: tiny
  - task: classification
  - optimizer: adamw
  - method: plain
  - curriculum: none
  - parallel: ddp
  - callbacks: []
  - experiment: default
  - override hydra/job_logging: none

seed: 0
epochs: 6
steps_per_epoch: null # null: one pass
val_steps_per_epoch: null
batch_size: 16 # over all ranks
drop_last: false
accumulate: 1
resume: null # auto, or another run's folder
continue_from: null # a run whose state a new run takes over, after the data has changed
allow_log_gaps: false
checkpoint_every: null # steps
best_metric: null # picks best.pt; null: the task chooses
best_mode: null # min or max
device: null # null: CUDA if there is one
autocast: null # bfloat16; null: on GPUs that have it
tensorboard: false # the same as callbacks=[tensorboard]
study:
  over: [] # further keys whose values are repeats in a sweep, as seed and data.fold are

hydra:
  run:
    dir: outputs/${oc.env:CLIPLINE_RUN_NAME}
  sweep:
    dir: outputs/${oc.env:CLIPLINE_RUN_NAME}
  output_subdir: null # the job writes .hydra/ itself, once it knows that it overwrites no other run
  hydra_logging:
    root: {level: WARNING}
    loggers: {hydra: {level: INFO}}
  callbacks:
    note_sweep:
      _target_: pipeline.app.sweeps.launching.NoteSweep
  help:
    app_name: clipline train
