# @package loader
num_workers: auto
prefetch_factor: 2
pin_memory: true
timeout: 300
multiprocessing_context: null
