# SimCLR's recipe for ImageNet (Chen, Kornblith, Norouzi and Hinton, 2020). Use it with collate=clip_crop.
defaults: [none, _self_]

flip: ${safe_to_flip:}
scale: [0.08, 1.0]
jitter: [0.8, 0.8, 0.8, 0.2]
jitter_chance: 0.8
grey_chance: 0.2
blur_chance: 0.5
