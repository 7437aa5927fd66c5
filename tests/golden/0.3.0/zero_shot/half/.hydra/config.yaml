seed: 0
epochs: 1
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
  _target_: pipeline.catalog.sources.folder.Videos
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
  frames: 8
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
  - 0.3
  - 0.4
  - 0.6
  std:
  - 0.2
  - 0.25
  - 0.3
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
  freeze:
  - '*'
  standardize: false
  compile: false
  extra_inputs: []
  init_kwargs: null
  _target_: pipeline.models.video_text.VideoText
  name: siglip
  architecture: '{"chunk_size_feed_forward": 0, "initializer_factor": 1.0, "is_encoder_decoder":
    false, "model_type": "siglip", "output_attentions": false, "output_hidden_states":
    false, "problem_type": null, "return_dict": true, "text_config": {"attention_dropout":
    0.0, "bos_token_id": 0, "chunk_size_feed_forward": 0, "eos_token_id": 1, "hidden_act":
    "gelu_pytorch_tanh", "hidden_size": 24, "initializer_range": 0.2, "intermediate_size":
    32, "is_encoder_decoder": false, "layer_norm_eps": 1e-06, "max_position_embeddings":
    64, "model_type": "siglip_text_model", "num_attention_heads": 2, "num_hidden_layers":
    2, "output_attentions": false, "output_hidden_states": false, "pad_token_id":
    0, "problem_type": null, "projection_size": 24, "return_dict": true, "vocab_size":
    272}, "vision_config": {"attention_dropout": 0.0, "chunk_size_feed_forward": 0,
    "hidden_act": "gelu_pytorch_tanh", "hidden_size": 24, "image_size": 32, "initializer_range":
    0.2, "intermediate_size": 32, "is_encoder_decoder": false, "layer_norm_eps": 1e-06,
    "model_type": "siglip_vision_model", "num_attention_heads": 2, "num_channels":
    3, "num_hidden_layers": 2, "output_attentions": false, "output_hidden_states":
    false, "patch_size": 8, "problem_type": null, "return_dict": true, "vision_use_head":
    true}}'
  expects:
    frames: 8
    stride: 1
    fps: null
    size: 32
    center_fraction: 1.0
    whole_frame: true
    mean:
    - 0.3
    - 0.4
    - 0.6
    std:
    - 0.2
    - 0.25
    - 0.3
task:
  _target_: pipeline.tasks.zero_shot.ZeroShot
  label_smoothing: 0.0
  mixup_alpha: 0.0
  cutmix_alpha: 0.0
  prompt: a video of {}
  names: null
optimizer:
  warmup_epochs: 0
  decay: constant
  min_lr: 0
  max_grad_norm: null
  layer_decay: 1.0
  _target_: pipeline.training.optimizers.adamw.AdamW
  lr: 0.0005
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.999
