seed: 0
epochs: 2
steps_per_epoch: null
val_steps_per_epoch: null
batch_size: 6
drop_last: false
accumulate: 1
resume: null
checkpoint_every: null
device: null
autocast: null
tensorboard: false
data:
  root: data/video
  annotations: null
  encoding: utf-8
  val_fraction: 0.2
  split_seed: 0
  fold: null
  max_bad_fraction: 0.1
  index_dir: null
  index_workers: null
  timeout: 600
  _target_: pipeline.catalog.Videos
  short_side: null
sampler:
  _target_: pipeline.sampling.PerVideo
  clips_per_video: 4
  clips_together: 1
  val_clips_per_video: 1
clip:
  _target_: pipeline.sampling.Dense
  frames: 8
  stride: 2
  fps: null
  short: repeat_last
collate:
  size: 16
  center_fraction: 0.875
  flip: true
  flip_swaps:
  - - left
    - right
  transforms: []
  _target_: pipeline.loading.ClipCrop
  scale:
  - 0.4
  - 1.0
  ratio:
  - 0.75
  - 1.3333
loader:
  num_workers: 2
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
  dropout: 0.0
  freeze: []
  standardize: false
  compile: false
  _target_: pipeline.training.Tiny
  width: 2
task:
  _target_: pipeline.training.Classification
  label_smoothing: 0.0
  mixup_alpha: 0.0
  cutmix_alpha: 0.0
optimizer:
  warmup_epochs: 0
  decay: constant
  max_grad_norm: null
  _target_: pipeline.training.AdamW
  lr: 0.003
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.999
