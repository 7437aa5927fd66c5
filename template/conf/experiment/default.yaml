# @package _global_
# What every command uses in this project, unless it names another experiment. One of Clipline's that chooses no data
# or model, such as `contrastive`, takes these.
defaults:
  - override /data: synthetic # for your own clips, make this `folder`, and set data.root below
  - override /model: differences
  - override /task: focal

# data:
#   root: /path/to/clips
epochs: 6
