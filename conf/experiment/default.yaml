# @package _global_
# Sets nothing. A project of your own has a file of this name for its own defaults.
