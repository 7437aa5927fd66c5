"""Long recordings: training on marked intervals, and labelling a new recording over time. See docs/timelines.md.

A table's rows become marks (intervals.py), and marks become runs of frames (runs.py), which label every clip
(field.py) and guide the sampler (samplers.py). The other way, windows slide over a recording (windows.py), and
their scores become runs again (labelling.py), to be measured (metrics.py) or written out (outputs.py).
"""
