"""Turns a command's overrides into what a search varies, what it repeats, and what stays fixed."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from pipeline.app.sweeps.launching import each_override
from pipeline.errors import UserError
from pipeline.runs.identity import is_repeat


class Space:
    """Seeds and folds are never searched, because that would only find the luckiest. Each trial runs all of them."""

    def __init__(self, arguments: Sequence[str], over: Sequence[str]) -> None:
        self.fixed: list[str] = []
        self.distributions: dict[str, BaseDistribution] = {}
        self.texts: dict[str, str] = {}  # each searched key's range, as it was typed
        repeats = []
        for override in OverridesParser.create().parse_overrides(list(arguments)):
            if not override.is_sweep_override():
                self.fixed.append(str(override.input_line))
            elif is_repeat(override.key_or_group, over) and override.is_discrete_sweep():
                repeats.append(each_override(override))
            elif is_repeat(override.key_or_group, over):
                raise UserError(f"{override.input_line}: repeats are not searched. List them, as in seed=0,1,2.")
            else:
                self.distributions[override.get_key_element()] = _distribution(override)
                self.texts[override.key_or_group] = str(override.input_line).partition("=")[2].replace(" ", "")
        self.repeats = list(product(*repeats))
        if not self.distributions:
            raise UserError("There is nothing to search. Add such as 'optimizer.lr=tag(log, interval(1e-4, 1e-1))'.")

    @property
    def size(self) -> float:
        """The number of different settings, which is infinite with an interval of real numbers."""
        return math.prod(map(_size, self.distributions.values()))

    def jobs(self, parameters: Mapping[str, Any]) -> list[list[str]]:
        """Returns the swept overrides of each of a trial's jobs."""
        chosen = [f"{key}={parameters[key]}" for key in self.distributions]
        return [[*chosen, *repeat] for repeat in self.repeats]


def _distribution(override: Override) -> BaseDistribution:
    sweep: Any = override.value()
    is_log = "log" in sweep.tags
    try:
        if override.is_interval_sweep():
            kind = IntDistribution if isinstance(sweep.start, int) and isinstance(sweep.end, int) else FloatDistribution
            return kind(sweep.start, sweep.end, log=is_log)
        if override.is_range_sweep():
            values = sorted(sweep.range())  # which leaves out its end, as in a grid
            if all(isinstance(value, int) for value in values):
                return IntDistribution(values[0], values[-1], log=is_log, step=abs(sweep.step))
        return CategoricalDistribution(list(override.sweep_string_iterator()))
    except (ValueError, IndexError) as error:
        raise UserError(f"{override.input_line} cannot be searched: {error}") from None


def _size(distribution: BaseDistribution) -> float:
    if isinstance(distribution, IntDistribution):
        return (distribution.high - distribution.low) // distribution.step + 1
    return len(distribution.choices) if isinstance(distribution, CategoricalDistribution) else math.inf
