seed: 0
epochs: 2
steps_per_epoch: null
val_steps_per_epoch: null
batch_size: 6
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
  root: data/video
  annotations: table.csv
  encoding: utf-8
  columns:
    path: null
    label: tags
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
  max_bad_fraction: 0.1
  index_dir: null
  index_workers: null
  timeout: 600
  fetch_mb: 256
  _target_: pipeline.catalog.Videos
  short_side: null
  pixels: rgb
sampler:
  _target_: pipeline.sampling.buckets.Buckets
  clips_per_video: 2
  val_clips_per_video: 1
  area_of: collate
  ratios:
  - 1
  - 1.3333
  - 1.7778
  - 2.3333
  multiple: 8
  pixels: null
clip:
  _target_: pipeline.sampling.whole.Whole
  stride: 2
  max_frames: null
  short: repeat_last
fields:
  lengths:
    _target_: pipeline.loading.lengths.Lengths
collate:
  size: 16
  center_fraction: 0.875
  flip: false
  flip_swaps:
  - - left
    - right
  transforms: []
  _target_: pipeline.loading.BatchCrop
  scale:
  - 0.4
  - 1.0
  ratio:
  - 0.75
  - 1.3333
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
  standardize: false
  compile: false
  _target_: pipeline.training.Tiny
  width: 4
task:
  _target_: pipeline.training.multilabel.Multilabel
  threshold: 0.5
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
