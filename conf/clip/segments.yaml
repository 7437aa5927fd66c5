_target_: pipeline.sampling.clips.segments.Segments
frames: ${oc.select:model.expects.frames,8}
short: repeat_last
