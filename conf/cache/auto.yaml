# Chooses the quickest cache that keeps every byte, and leaves nothing behind.
_target_: pipeline.loading.cache.auto.Auto
enabled: false
dir: null
max_gb: null
disk_share: 0.25
memory_share: 0.33
