defaults: [folder, _self_]

_target_: pipeline.domains.timelines.generated.Recordings
root: null # null: generated on first use
