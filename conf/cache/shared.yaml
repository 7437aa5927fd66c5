_target_: pipeline.loading.cache.base.Cache
enabled: true
dir: null
max_gb: 20
