"""Long recordings: training on marked intervals, and labelling a new recording over time. See docs/timelines.md.

A table's rows become marks (intervals.py), and marks become runs of frames (catalog/frame_runs.py), which label every
clip (`fields=[frame_labels]`) and guide `sampler=by_time`. The other way, windows slide over a recording (sliding.py),
and their scores become runs again (labelling.py), to be measured (metrics.py) or written out (outputs.py).

To remove timelines, delete the files that tests/test_leaves.py lists with `tasks.timeline`, their YAML files and tests,
and benchmarks/timeline.py and join_fights.py. Then take their names out of that list and of benchmarks/__main__.py.
"""
