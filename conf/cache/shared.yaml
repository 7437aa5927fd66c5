_target_: pipeline.loading.cache.shared.Cache
enabled: true
dir: null
max_gb: 20
