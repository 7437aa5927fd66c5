defaults: [/shared/model, _self_] # the keys that every model has, such as dropout

_target_: my_project.models.differences.Differences
width: 16
