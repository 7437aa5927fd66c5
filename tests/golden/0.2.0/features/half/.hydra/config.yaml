seed: 0
epochs: 1
steps_per_epoch: null
val_steps_per_epoch: null
batch_size: 5
drop_last: false
accumulate: 1
resume: null
allow_log_gaps: false
checkpoint_every: null
best_metric: null
best_mode: null
device: null
autocast: null
tensorboard: false
data:
  root: extracted
  annotations: null
  encoding: utf-8
  columns:
    path: null
    label: null
    split: null
    group: null
    start: null
    end: null
  keep: []
  time_unit: seconds
  classes: null
  target: null
  val_fraction: 0.2
  split_seed: 0
  fold: null
  max_bad_fraction: 0
  index_dir: null
  index_workers: null
  timeout: 600
  fetch_mb: 256
  _target_: pipeline.catalog.Descriptors
  sequence: null
  time_axis: 0
  variable: null
  fps: null
sampler:
  _target_: pipeline.sampling.PerVideo
  clips_per_video: 4
  clips_together: 1
  val_clips_per_video: 1
  block: null
clip:
  _target_: pipeline.sampling.Dense
  frames: 8
  stride: 1
  fps: null
  short: repeat_last
collate:
  _target_: pipeline.loading.Stack
loader:
  num_workers: 0
  prefetch_factor: 2
  pin_memory: true
  timeout: 300
  multiprocessing_context: null
  _target_: pipeline.loading.SamplerDriven
cache:
  _target_: pipeline.loading.Cache
  enabled: false
  dir: null
  max_gb: 20
model:
  weights: null
  dropout: 0.0
  freeze: []
  standardize: true
  compile: false
  _target_: pipeline.training.MLP
  width: 4
task:
  _target_: pipeline.training.Classification
  label_smoothing: 0.0
  mixup_alpha: 0.0
  cutmix_alpha: 0.0
optimizer:
  warmup_epochs: 0
  decay: constant
  max_grad_norm: null
  layer_decay: 1.0
  _target_: pipeline.training.AdamW
  lr: 0.003
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.999
