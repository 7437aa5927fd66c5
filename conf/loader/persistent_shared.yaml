defaults: [/shared/loader, _self_]

_target_: pipeline.loading.loader.persistent_shared.PersistentShared
max_table_mb: 256
