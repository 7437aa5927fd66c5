defaults: [folder, _self_]

_target_: pipeline.catalog.sources.tagged.Tagged
root: null # null: generated on first use
