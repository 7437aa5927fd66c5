_target_: pipeline.loading.collate.full_size.FullSize
