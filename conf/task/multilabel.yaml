_target_: pipeline.training.multilabel.Multilabel
threshold: 0.5
