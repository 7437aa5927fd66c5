_target_: pipeline.tasks.keypoints.Keypoints
width: 48
sigma: 0.7
