_target_: pipeline.loading.cache.ahead.Ahead
clips: 4 # from one forward pass
memory_gb: 4 # for the clips that wait, over all ranks of a machine
