_target_: pipeline.tasks.masked.Masked
width: 32
