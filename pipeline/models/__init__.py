"""What `model=` selects: a file for each choice in conf/model. Plain PyTorch, with no knowledge of the config."""
