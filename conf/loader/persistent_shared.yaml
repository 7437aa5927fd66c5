defaults: [/shared/loader, _self_]

_target_: pipeline.loading.PersistentShared
max_table_mb: 256
