# @package _global_
clip:
  _target_: pipeline.sampling.clips.whole.Whole
  stride: 1
  max_frames: null
  short: repeat_last # or loop
fields:
  lengths:
    _target_: pipeline.loading.fields.simple.Lengths
