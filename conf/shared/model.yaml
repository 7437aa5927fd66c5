# @package model
weights: null # an earlier run, whose backbone this one starts from
dropout: 0.0
freeze: []
standardize: false
compile: false
extra_inputs: [] # columns or fields of numbers that it takes too
