defaults: [folder, _self_]

_target_: pipeline.catalog.sources.recordings.Recordings
root: null # null: generated on first use
