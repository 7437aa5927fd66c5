# Video files in a folder for each class, or with a Hugging Face metadata table.
defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.folder.Videos
short_side: null
pixels: rgb
