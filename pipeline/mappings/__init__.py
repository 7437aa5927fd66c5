"""The mapping log: what each consumed batch really held."""

from pipeline.mappings.compare import diff_runs, first_difference, replay_difference
from pipeline.mappings.log import MappingLog, Step, read_steps, rewind

__all__ = ["MappingLog", "Step", "diff_runs", "first_difference", "read_steps", "replay_difference", "rewind"]
