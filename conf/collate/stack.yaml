_target_: pipeline.loading.collate.uncropped.Stack
