defaults: [list, _self_]

_target_: pipeline.catalog.sources.ucf101.UCF101
split_number: 1
