# @package data
root: ???
annotations: null
rows: null # module:function, which yields a dict for each row of annotations in any format
encoding: utf-8
columns: # each one's name in the table's header; null: guess it; none: do without
  path: null
  label: null
  split: null
  group: null
  start: null
  end: null
keep: [] # other columns to carry into the batch
time_unit: seconds # or milliseconds, or frames
classes: null # a file of class names, one a line
target: null # the column (in NetCDF, the variable) that task=regression predicts
val_fraction: 0.2 # where the data has no validation split of its own; 0: no validation at all
split_seed: 0
fold: null # cross-validation: with val_fraction 0.2, one of 0 to 4
group_pattern: null # its first capture in a path is the group, which that split keeps together
group_copies: false # true: it keeps identical files together too
max_bad_fraction: 0.1
index_dir: null
index_workers: null
timeout: 600 # seconds to index one file, or for one request to a server
fetch_mb: 256 # of a remote store's bytes, in each worker
