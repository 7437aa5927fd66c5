defaults: [/shared/loader, _self_]

_target_: pipeline.loading.loader.respawn.Respawn
max_table_mb: 256
