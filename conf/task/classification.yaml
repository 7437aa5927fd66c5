_target_: pipeline.training.Classification
label_smoothing: 0.0
mixup_alpha: 0.0
cutmix_alpha: 0.0
