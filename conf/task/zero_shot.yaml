defaults: [classification, _self_]
_target_: pipeline.tasks.zero_shot.ZeroShot
prompt: a video of {}
names: null
