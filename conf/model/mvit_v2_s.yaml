# The MViT of torchvision, with Kinetics-400 weights: 16 frames of 224 pixels, at 7.5 a second, and no other shape.
defaults: [r3d_18, _self_]

name: mvit_v2_s
