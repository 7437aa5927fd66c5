defaults: [list, _self_]

_target_: pipeline.catalog.sources.hmdb51.HMDB51
split_number: 1
