defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.pictures.FrameFolders
pattern: null
fps: 30
short_side: null
bit_depth: null
