defaults: [/shared/crop, _self_]

_target_: pipeline.loading.collate.crops.Resize
