# The Video Swin of torchvision, with Kinetics-400 weights: 32 frames of 224 pixels, at 15 a second.
defaults: [r3d_18, _self_]

name: swin3d_t
