# @package loader
num_workers: 2
prefetch_factor: 2
pin_memory: true
timeout: 300
multiprocessing_context: null
