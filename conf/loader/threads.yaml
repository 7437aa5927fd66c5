defaults: [/shared/loader, _self_]

_target_: pipeline.loading.loader.threads.Threads
