"""`model=none`."""

from pipeline.models.base import Model


class NoModel(Model):
    """Only loads the data, and times it."""

    trains = False
