_target_: pipeline.domains.robots.task.Imitation
