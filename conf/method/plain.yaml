_target_: pipeline.training.methods.base.Method
