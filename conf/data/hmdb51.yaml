defaults: [list, _self_]

_target_: pipeline.catalog.sources.public.HMDB51
split_number: 1
