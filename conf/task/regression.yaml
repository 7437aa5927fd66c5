_target_: pipeline.training.Regression
