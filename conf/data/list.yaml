defaults: [folder, _self_]

annotations: ???
