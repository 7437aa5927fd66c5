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
  root: episodes
  annotations: null
  rows: null
  encoding: utf-8
  columns:
    path: null
    label: null
    split: null
    group: null
    start: null
    end: null
  keep: []
  streams: []
  offsets: null
  time_unit: seconds
  classes: null
  target: null
  val_fraction: 0.2
  split_seed: 0
  fold: null
  group_pattern: null
  group_copies: false
  max_bad_fraction: 0.1
  index_dir: null
  save_catalog_from: 20000
  index_workers: null
  timeout: 600
  fetch_mb: 256
  _target_: pipeline.catalog.sources.lerobot.source.LeRobot
  short_side: null
  pixels: rgb
  cameras: null
  state: null
  action: null
fields:
  action:
    _target_: pipeline.loading.fields.action.ActionChunk
    length: 16
    stream: action
  action_is_pad:
    _target_: pipeline.loading.fields.action.ActionIsPad
    length: 16
    stream: action
  frame_index:
    _target_: pipeline.loading.fields.episode.FrameIndex
  observation.state_is_pad:
    _target_: pipeline.loading.fields.episode.HistoryIsPad
  task:
    _target_: pipeline.loading.fields.episode.TaskText
  second:
    _target_: pipeline.loading.fields.second.SecondClip
    own_box: second
    random: true
sampler:
  _target_: pipeline.sampling.samplers.per_video.PerVideo
  clips_per_video: 2
  clips_together: 1
  val_clips_per_video: 1
  block: null
  column: null
  weighted: false
clip:
  _target_: pipeline.sampling.clips.dense.Dense
  frames: 8
  stride: 1
  fps: null
  short: repeat_last
collate:
  size: 16
  center_fraction: 0.875
  whole_frame: false
  flip: true
  flip_swaps:
  - - left
    - right
  transforms: []
  _target_: pipeline.loading.collate.batch_crop.BatchCrop
  scale:
  - 0.08
  - 1.0
  ratio:
  - 0.75
  - 1.3333
augment:
  _target_: pipeline.loading.augment.base.Augment
  flip: true
  scale:
  - 0.08
  - 1.0
  jitter:
  - 0.8
  - 0.8
  - 0.8
  - 0.2
  jitter_chance: 0.8
  grey_chance: 0.2
  blur_chance: 0.5
  rand_operations: 0
  rand_magnitude: 7
  degrees: 0
  shift: 0
  erase_chance: 0
  mean:
  - 0.45
  - 0.45
  - 0.45
  std:
  - 0.225
  - 0.225
  - 0.225
loader:
  num_workers: 0
  prefetch_factor: 2
  pin_memory: true
  timeout: 300
  multiprocessing_context: null
  _target_: pipeline.loading.loader.sampler_driven.SamplerDriven
cache:
  _target_: pipeline.loading.cache.base.Cache
  enabled: false
  dir: null
  max_gb: 20
model:
  weights: null
  dropout: 0.0
  freeze: []
  standardize: false
  compile: false
  extra_inputs: []
  init_kwargs: null
  _target_: pipeline.models.tiny.Tiny
  width: 4
task:
  _target_: pipeline.tasks.contrastive.Contrastive
  width: 64
  temperature: 0.1
  batch_norm: true
optimizer:
  warmup_epochs: 0
  decay: constant
  min_lr: 0
  max_grad_norm: null
  layer_decay: 1.0
  _target_: pipeline.training.optimizers.adamw.AdamW
  lr: 0.003
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.999
