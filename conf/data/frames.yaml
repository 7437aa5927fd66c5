defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.frames.FrameFolders
pattern: null # such as img_*.jpg; null: the folder's one series of numbered images
fps: 30
short_side: null
bit_depth: 16 # how many bits of 16-bit PNG files are in use
