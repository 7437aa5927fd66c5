_target_: pipeline.tasks.regression.Regression
learnt_error: absolute
