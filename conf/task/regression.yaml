_target_: pipeline.tasks.regression.Regression
learnt_error: ${as_begun:task.learnt_error,absolute,squared}
