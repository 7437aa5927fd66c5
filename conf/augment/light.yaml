# Small changes of light, angle and place, which suit most data. It does not flip.
defaults: [none, _self_]

jitter: [0.2, 0.2, 0.2, 0]
degrees: 8
shift: 0.05
