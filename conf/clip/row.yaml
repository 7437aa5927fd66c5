defaults: [dense, _self_]

frames: 1
