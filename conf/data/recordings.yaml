defaults: [folder, _self_]

_target_: pipeline.timeline.recordings.Recordings
root: null # null: generated on first use
