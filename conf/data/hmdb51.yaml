defaults: [list, _self_]

_target_: pipeline.catalog.HMDB51
split_number: 1
