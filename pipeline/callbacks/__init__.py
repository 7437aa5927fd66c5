"""What `callbacks=[...]` selects: a file for each choice in conf/callbacks."""
