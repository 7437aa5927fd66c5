"""What `data=` selects: a file for each choice in conf/data."""
