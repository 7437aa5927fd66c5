defaults: [/shared/crop, _self_]

_target_: pipeline.loading.whole_frame.Resize
