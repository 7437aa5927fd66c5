"""What `task=` selects: a file or a folder for each choice in conf/task. Losses and metrics are here."""
