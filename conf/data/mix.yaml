defaults: [folder, _self_]

_target_: pipeline.catalog.sources.mix.Mix
root: null
roots: [] # folders of videos, each of which gets the other keys
weights: null # one for each; null: by their sizes
