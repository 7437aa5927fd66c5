defaults: [classification, _self_]
_target_: pipeline.domains.language.zero_shot.ZeroShot
prompt: a video of {}
names: null
