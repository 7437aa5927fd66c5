defaults: [list, _self_]

_target_: pipeline.catalog.sources.public.Kinetics
