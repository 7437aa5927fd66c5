# @package model
weights: null # an earlier run, whose backbone this one starts from
dropout: 0.0
freeze: []
standardize: false
compile: false
