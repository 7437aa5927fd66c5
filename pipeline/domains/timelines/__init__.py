"""Long recordings: training on marked intervals, and labelling a new recording over time. See docs/timelines.md.

A table's rows become marks (intervals.py), and marks become runs of frames (frame_runs.py). Those label every clip
(field.py) and guide the sampler. For predictions, windows slide over a recording (predicting.py). Their scores become
runs again (labelling.py), which are measured (metrics.py) or written out (outputs.py).
"""
