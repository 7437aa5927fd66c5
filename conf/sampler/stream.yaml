_target_: pipeline.sampling.samplers.stream.Stream
start_every: 1
shuffle: true
window: 32768 # samples
lanes: 8 # best a multiple of loader.num_workers
