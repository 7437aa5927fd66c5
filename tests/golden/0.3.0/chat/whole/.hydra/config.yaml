seed: 0
epochs: 2
steps_per_epoch: 2
val_steps_per_epoch: null
batch_size: 4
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
  annotations: answers.csv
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
  _target_: pipeline.catalog.sources.questions.Questions
  short_side: null
  pixels: rgb
sampler:
  _target_: pipeline.sampling.samplers.per_video.PerVideo
  clips_per_video: 1
  clips_together: 1
  val_clips_per_video: 1
  block: null
  column: null
  weighted: false
clip:
  _target_: pipeline.sampling.clips.segments.Segments
  frames: 4
  snap: null
  short: repeat_last
collate:
  size: 32
  center_fraction: 1.0
  whole_frame: true
  flip: false
  flip_swaps:
  - - left
    - right
  transforms: []
  _target_: pipeline.loading.collate.center_crop.CenterCrop
augment:
  _target_: pipeline.loading.augment.base.Augment
  flip: false
  scale:
  - 0.4
  - 1.0
  jitter:
  - 0
  - 0
  - 0
  - 0
  jitter_chance: 1
  grey_chance: 0
  blur_chance: 0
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
fields:
  times:
    _target_: pipeline.loading.fields.times.Times
  tokens:
    _target_: pipeline.loading.fields.tokens.Tokens
    processor: smolvlm
    max_tokens: 2048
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
  _target_: pipeline.models.chat.Chat
  name: smolvlm
  source: smolvlm
  lora_rank: 8
  lora_alpha: 16
  dtype: float32
  recompute: false
  max_tokens: 2048
  expects:
    frames: 4
    size: 32
    center_fraction: 1.0
    whole_frame: true
task:
  _target_: pipeline.tasks.chat.Chat
  tokenizer: smolvlm
  question: Describe this video.
  answer_tokens: 2
optimizer:
  warmup_epochs: 0.1
  decay: constant
  min_lr: 0
  max_grad_norm: 1
  layer_decay: 1.0
  _target_: pipeline.training.optimizers.adamw.AdamW
  lr: 0.0005
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.999
