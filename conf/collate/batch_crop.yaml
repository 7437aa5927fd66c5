defaults: [clip_crop, _self_]

_target_: pipeline.loading.collate.crops.BatchCrop
