# A 3D ResNet of torchvision, with Kinetics-400 weights: 16 frames of 112 pixels, at 15 a second.
defaults: [/shared/model, _self_]

_target_: pipeline.models.torchvision.Torchvision
name: r3d_18
pretrained: true
expects: # differs from the class: these are the weights' own
  frames: ${published:expects.frames}
  fps: ${published:expects.fps}
  size: ${published:expects.size}
  center_fraction: ${published:expects.center_fraction}
  mean: ${published:expects.mean}
  std: ${published:expects.std}
