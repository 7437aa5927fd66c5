"""What `cache=` selects: a file for each choice in conf/cache."""
