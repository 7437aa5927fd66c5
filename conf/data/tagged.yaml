defaults: [folder, _self_]

_target_: pipeline.catalog.tagged.Tagged
root: null # null: generated on first use
