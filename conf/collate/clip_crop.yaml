defaults: [/shared/crop, _self_]

_target_: pipeline.loading.collate.clip_crop.ClipCrop
scale: ${oc.select:augment.scale,[0.4,1.0]}
ratio: [0.75, 1.3333]
