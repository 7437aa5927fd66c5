defaults: [/shared/model, _self_]

_target_: pipeline.models.tsm.TemporalShift
name: resnet18.a1_in1k
pretrained: true
shift_share: 0.125
shift_before: layer\d+\.\d+\.conv1
expects: # differs from the class: these are the weights' own
  frames: 8
  fps: 7.5
  size: ${published:expects.size}
  center_fraction: ${published:expects.center_fraction}
  whole_frame: ${published:expects.whole_frame}
  mean: ${published:expects.mean}
  std: ${published:expects.std}
