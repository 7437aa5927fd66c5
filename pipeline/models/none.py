"""`model=none`."""

from pipeline.models.base import Model


class NoModel(Model):
    """No model. The run only loads the data, and times it."""
