# @package model
weights: null
weights_part: null
dropout: 0.0
freeze: []
standardize: false
compile: false
extra_inputs: []
init_kwargs: null
