_target_: pipeline.loading.Stack
