defaults: [per_video, _self_]

_target_: pipeline.sampling.samplers.buckets.Buckets
balance: false
area_of: collate
ratios: [1, 1.3333, 1.7778, 2.3333]
multiple: 8
pixels: null
