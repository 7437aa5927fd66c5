defaults: [folder, _self_]

_target_: pipeline.catalog.sources.folder.Synthetic
root: null # null: generated on first use
