_target_: pipeline.training.contrastive.Contrastive
width: 64
temperature: 0.1
