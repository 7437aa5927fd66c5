defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.descriptors.Descriptors
root: null # null: generated on first use
sequence: null
time_axis: 0
variable: null
fps: null
max_bad_fraction: 0
