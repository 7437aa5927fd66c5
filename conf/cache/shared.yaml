# Decodes each item once, into a file that every worker, rank and later run maps.
_target_: pipeline.loading.cache.base.Cache
enabled: true
dir: null
max_gb: 20
