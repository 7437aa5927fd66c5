_target_: pipeline.sampling.curricula.base.Curriculum
