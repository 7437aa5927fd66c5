_target_: pipeline.tasks.imitation.Imitation
