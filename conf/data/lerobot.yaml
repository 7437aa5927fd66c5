defaults: [folder, /shared/episode@_global_.fields, _self_]

_target_: pipeline.catalog.sources.lerobot.source.LeRobot
root: null # null: generated on first use
cameras: null
state: null
action: null
