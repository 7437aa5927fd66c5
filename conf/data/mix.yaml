defaults: [folder, _self_]

_target_: pipeline.catalog.sources.mix.Mix
root: null
roots: []
sources: {}
weights: null
same_numbers: false
