# Nothing but the collate function's crop.
_target_: pipeline.loading.augment.base.Augment
flip: false
scale: [0.4, 1.0]
jitter: [0, 0, 0, 0] # brightness, contrast, saturation, hue
jitter_chance: 1
grey_chance: 0
blur_chance: 0
rand_operations: 0
rand_magnitude: 7
degrees: 0
shift: 0
erase_chance: 0
mean: ${oc.select:model.expects.mean,[0.45,0.45,0.45]}
std: ${oc.select:model.expects.std,[0.225,0.225,0.225]}
