defaults: [/shared/data, _self_]

_target_: pipeline.catalog.Videos
short_side: null
