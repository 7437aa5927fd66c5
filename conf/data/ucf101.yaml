defaults: [list, _self_]

_target_: pipeline.catalog.sources.public.UCF101
split_number: 1
