"""What `collate=` selects: a file for each choice in conf/collate."""
