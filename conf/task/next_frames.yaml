_target_: pipeline.training.next_frames.NextFrames
