defaults: [folder, _self_]

_target_: pipeline.catalog.sources.synthetic.Synthetic
root: null # null: generated on first use
