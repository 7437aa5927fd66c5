defaults: [/shared/loader, _self_]

_target_: pipeline.loading.loader.sampler_driven.SamplerDriven
