"""`sampler=weighted`: `per_video`, with weights that training may change from one epoch to the next."""

from typing import Literal

from pipeline.sampling.samplers.per_video import PerVideo


class Weighted(PerVideo):
    """Like `per_video`, but draws each item in proportion to a weight, which training may change between epochs."""

    free_on_resume = ("weighted",)  # the stored runs of earlier releases lack this key

    weighted: Literal[True] = True  # always true here: training may set the weights
