_target_: pipeline.domains.keypoints.task.Keypoints
width: 48
sigma: 0.7
