_target_: pipeline.domains.self_supervised.next_frames.NextFrames
