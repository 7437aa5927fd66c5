# The R(2+1)D ResNet of torchvision, with Kinetics-400 weights: 16 frames of 112 pixels, at 15 a second.
defaults: [r3d_18, _self_]

name: r2plus1d_18
