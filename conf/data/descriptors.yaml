defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.descriptors.Descriptors
root: null # null: generated on first use
sequence: null # is an axis time? null: yes, if there are several axes
time_axis: 0 # -1: the last
variable: null # which array of an .npz; null: its only one
fps: null # rows a second, for a table with times
max_bad_fraction: 0
