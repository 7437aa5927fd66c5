defaults: [/shared/data, _self_]

_target_: pipeline.catalog.sources.generated.Generated
root: null
function:
  _target_: pipeline.catalog.sources.generated.Waves
items: 400
length: ${oc.select:clip.max_frames,${oc.select:clip.frames,8}}
sample_seed: 0
