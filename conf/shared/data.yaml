# @package data
root: ???
annotations: null
rows: null
use_metadata: true
encoding: utf-8
columns:
  path: null
  label: null
  split: null
  group: null
  start: null
  end: null
keep: []
keep_types: true
streams: []
offsets: null
clocks: null
frames_from: null
time_unit: seconds # or milliseconds, or frames
classes: null
target: null
val_fraction: 0.2
split_seed: 0
fold: null
group_pattern: null
copies: null
group_copies: true
group_parts: true
allow_leaks: false
max_bad_fraction: 0.1
padded_tars: false
index_dir: null
save_catalog_from: 20000
index_workers: null
timeout: 600
fetch_mb: 256
