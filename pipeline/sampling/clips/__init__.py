"""What `clip=` selects: a file for each choice in conf/clip."""
