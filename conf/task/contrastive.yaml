_target_: pipeline.domains.self_supervised.contrastive.Contrastive
width: 64
temperature: 0.1
batch_norm: true
