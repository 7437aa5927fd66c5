# @package loader
num_workers: 2
prefetch_factor: 2
pin_memory: true
timeout: 300 # seconds to read one file
multiprocessing_context: null
