_target_: pipeline.tasks.next_frames.NextFrames
