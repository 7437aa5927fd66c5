_target_: pipeline.loading.Cache
enabled: true
dir: null
max_gb: 20
