_target_: pipeline.domains.self_supervised.masked.Masked
width: 32
