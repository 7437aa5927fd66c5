_target_: pipeline.tasks.classification.Classification
label_smoothing: 0.0
mixup_alpha: 0.0
cutmix_alpha: 0.0
