defaults: [shared, _self_]

enabled: false
