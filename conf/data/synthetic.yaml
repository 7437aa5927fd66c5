defaults: [folder, _self_]

_target_: pipeline.catalog.Synthetic
root: null # null: generated on first use
