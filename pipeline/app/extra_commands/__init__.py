"""Each module here adds to the command line, in its `add_to(commands)`. Delete one, and its command is gone.

All of them are imported for every command, so they leave torch to the function that does the work.
"""
