_target_: pipeline.domains.robots.clip.History
frames: 1
stride: 1
