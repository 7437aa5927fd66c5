defaults: [/shared/model, _self_]

_target_: pipeline.models.timm.Timm
name: resnet18.a1_in1k
pretrained: true
expects: # differs from the class: these are the weights' own
  frames: 8
  stride: 1
  fps: null
  size: ${published:expects.size}
  center_fraction: ${published:expects.center_fraction}
  whole_frame: ${published:expects.whole_frame}
  mean: ${published:expects.mean}
  std: ${published:expects.std}
