_target_: pipeline.sampling.clips.segments.Segments
frames: ${oc.select:model.expects.frames,8}
snap: null
short: repeat_last
