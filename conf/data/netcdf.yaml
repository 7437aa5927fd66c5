defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.netcdf.NetCDF
root: null # null: generated on first use
variable: null # or a list, as channels; null: the files' only one
join: false # true: a folder's files are one series, and its variables may lie in separate files
dimension: null # the one that counts samples; null: the variable's first; none: a file is one sample
missing: nan # or error, or a number
buffer_mb: 512 # of decompressed blocks, in each worker
