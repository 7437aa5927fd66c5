# A single frame, or a single row of an array.
defaults: [dense, _self_]

frames: 1
