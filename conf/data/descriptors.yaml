defaults: [/shared/data, _self_]

_target_: pipeline.catalog.Descriptors
root: null # null: generated on first use
sequence: null # is the first axis time? null: yes, if there are several axes
max_bad_fraction: 0
