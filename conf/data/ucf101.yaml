defaults: [list, _self_]

_target_: pipeline.catalog.UCF101
split_number: 1
