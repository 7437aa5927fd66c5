_target_: pipeline.loading.collate.base.Stack
