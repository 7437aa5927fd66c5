defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.netcdf.NetCDF
root: null # null: generated on first use
variable: null
join: false
cut_at_gaps: true
dimension: null
missing: nan # or error, or a number
buffer_mb: 512
