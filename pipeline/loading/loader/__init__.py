"""What `loader=` selects: a file for each choice in conf/loader."""
