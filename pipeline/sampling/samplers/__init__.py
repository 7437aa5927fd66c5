"""What `sampler=` selects: a file for each choice in conf/sampler."""
