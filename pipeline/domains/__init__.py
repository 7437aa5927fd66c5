"""The applications. Each is one folder that uses only names from the API reference, and that no other code imports.

To remove one, delete its folder, its tests, and the YAML files that name it. A file called command_NAME.py adds a
command, or adds options to the command of that name.
"""
