_target_: pipeline.loading.collate.stack.Stack
