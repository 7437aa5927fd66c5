_target_: pipeline.tasks.classification.Regression
