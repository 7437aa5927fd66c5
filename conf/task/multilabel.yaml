_target_: pipeline.tasks.multilabel.Multilabel
threshold: 0.5
