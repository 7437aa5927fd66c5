_target_: pipeline.sampling.clips.around.Around
frames: ${oc.select:model.expects.frames,8}
stride: ${oc.select:model.expects.stride,1}
fps: ${oc.select:model.expects.fps,null}
short: repeat_last
