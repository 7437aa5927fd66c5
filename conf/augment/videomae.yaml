# VideoMAE's recipe for fine-tuning on Kinetics (Tong, Song, Wang and Wang, 2022). Use it with collate=clip_crop.
defaults: [none, _self_]

flip: ${safe_to_flip:}
scale: [0.08, 1.0]
rand_operations: 4
rand_magnitude: 7
erase_chance: 0.25
