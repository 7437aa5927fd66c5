"""A file for each command of `clipline`. Delete one, and its command is gone."""
