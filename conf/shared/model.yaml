# @package model
dropout: 0.0
freeze: []
standardize: false
compile: false
