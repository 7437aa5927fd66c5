"""What `optimizer=` selects: a file for each choice in conf/optimizer."""
