# A 3D ResNet of torchvision, with Kinetics-400 weights: 16 frames of 112 pixels, at 15 a second.
defaults: [/shared/model, _self_]

_target_: pipeline.models.torchvision.Torchvision
name: r3d_18
pretrained: true
expects: # differs from the class: these are the weights' own
  frames: 16
  fps: 15
  size: 112
  center_fraction: 0.875
  mean: [0.43216, 0.394666, 0.37645]
  std: [0.22803, 0.22145, 0.216989]
