_target_: my_project.tasks.focal.Focal
gamma: 1.0
