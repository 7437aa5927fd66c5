_target_: pipeline.tasks.contrastive.Contrastive
width: 64
temperature: 0.1
batch_norm: true
