defaults: [r3d_18, _self_]

name: r2plus1d_18
