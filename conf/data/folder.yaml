defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.folder.Videos
short_side: null
pixels: rgb # or yuv, which crops and resizes before converting
