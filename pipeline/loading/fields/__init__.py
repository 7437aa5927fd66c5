"""What `fields=[...]` selects: a file for each choice in conf/fields."""
