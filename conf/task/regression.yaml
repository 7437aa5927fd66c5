_target_: pipeline.tasks.regression.Regression
