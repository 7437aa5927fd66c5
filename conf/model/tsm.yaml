defaults: [/shared/model, _self_]

_target_: pipeline.models.tsm.TemporalShift
name: resnet18.a1_in1k
pretrained: true
shift_share: 0.125
shift_before: layer\d+\.\d+\.conv1
expects: # differs from the class: these are the weights' own
  frames: 8
  fps: 7.5
  size: 224
  center_fraction: 0.95
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
