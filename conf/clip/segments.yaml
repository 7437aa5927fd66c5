_target_: pipeline.sampling.clips.base.Segments
frames: ${oc.select:model.expects.frames,8}
short: repeat_last
