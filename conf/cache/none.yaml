# Keeps nothing: each clip is read from its file.
defaults: [shared, _self_]

enabled: false
