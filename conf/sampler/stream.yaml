_target_: pipeline.sampling.samplers.stream.Stream
start_every: 1
shuffle: true
window: 32768
lanes: 8
