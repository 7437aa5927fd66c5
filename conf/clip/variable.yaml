_target_: pipeline.sampling.clips.variable.Variable
min_frames: 4
max_frames: 12
stride: 1
short: repeat_last
lengths: null
