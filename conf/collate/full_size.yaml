_target_: pipeline.loading.collate.uncropped.FullSize
