defaults: [descriptors, _self_]

_target_: pipeline.catalog.features.Features
root: ??? # a folder that clipline extract wrote
