_target_: pipeline.sampling.samplers.lanes.Lanes
