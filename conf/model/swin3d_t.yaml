# The Video Swin of torchvision, with Kinetics-400 weights: 32 frames of 224 pixels, at 15 a second.
defaults: [r3d_18, _self_]

name: swin3d_t
expects: # differs from the class: these are the weights' own
  frames: 32
  fps: 15
  size: 224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
