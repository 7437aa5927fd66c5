"""The applications. Each is one folder that uses only the API reference, and that nothing else names.

To remove one, delete its folder, its tests, and the YAML files that name it. A file called command_NAME.py adds a
command, or adds options to the command of that name.
"""
