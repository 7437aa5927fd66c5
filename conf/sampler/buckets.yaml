defaults: [per_video, _self_]

_target_: pipeline.sampling.samplers.buckets.Buckets
balance: false # equal classes
area_of: collate # the size whose area the buckets keep; null: frames stay as they are
ratios: [1, 1.3333, 1.7778, 2.3333] # width over height, and each on its side
multiple: 8 # of every height and width
pixels: null # in a batch, over all its frames; null: batch_size clips
