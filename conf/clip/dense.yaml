# Evenly spaced frames, `stride` frames or 1 / `fps` seconds apart. A pretrained model sets the defaults.
_target_: pipeline.sampling.clips.dense.Dense
frames: ${oc.select:model.expects.frames,8}
stride: ${oc.select:model.expects.stride,1}
fps: ${oc.select:model.expects.fps,null}
short: repeat_last # or loop, skip, error
