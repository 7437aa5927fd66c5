_target_: pipeline.loading.cache.ahead.Ahead
clips: 4
memory_gb: 4
dir: null
