defaults: [/shared/data, _self_]

_target_: pipeline.catalog.NetCDF
root: null # null: generated on first use
variable: null
dimension: null # the one that counts samples; null: the variable's first
missing: nan # or error, or a number
buffer_mb: 512 # of decompressed blocks, in each worker
