"""What `clipline evaluate` says about how sure its scores are, and about their difference from another run's."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from pipeline.catalog.known import spans_in
from pipeline.catalog.splits import values_digest
from pipeline.errors import UserError
from pipeline.plans import NO_LABEL
from pipeline.storage.folders import short_fingerprint
from pipeline.tasks.base import Task
from pipeline.training.intervals import FEWEST_GROUPS, Intervals, differences_of, scored_items
from pipeline.training.validation import Validation


def shown_metrics(task: Task, names: Collection[str]) -> list[str]:
    return [name for name in dict.fromkeys([task.goal or "loss", *task.headline, "loss"]) if name in names]


def describe_intervals(task: Task, intervals: Intervals, figures: dict[str, Any]) -> str:
    if intervals.groups < FEWEST_GROUPS:
        return (
            f"There is no interval, because that needs {FEWEST_GROUPS} groups, and the items have {intervals.groups}."
        )
    texts = [
        "{} {:.4g} to {:.4g}".format(name, *intervals.bounds[name]) if name in intervals.bounds else f"none for {name}"
        for name in shown_metrics(task, figures)
    ]
    return f"95% intervals, from resampling {intervals.groups:,} groups: {', '.join(texts)}."


def compare_validations(one: Validation, other: Validation) -> dict[str, Any]:
    """Returns the paired differences on the items that both have scored, for metrics.json."""
    own, others = _places(one), _places(other)
    common = [place for place in own if place in others]
    if not common:
        raise UserError("The two runs have no item in common that neither trained on. Name other data for both.")
    items, other_items = (np.array([places[place] for place in common]) for places in (own, others))
    columns = one.catalog.columns.keys() & other.catalog.columns.keys()
    for item, other_item in zip(items, other_items):
        if _truth(one, item, columns) != _truth(other, other_item, columns):
            raise UserError(f"The two runs have other labels for {one.catalog.path(item)}. Name one table for both.")
    differences, intervals = differences_of(one, other, items, other_items)
    return {"items": len(common), "groups": intervals.groups, "differences": differences, "intervals": intervals.bounds}


def _places(validation: Validation) -> dict[tuple[Any, ...], int]:
    """Returns each scored item by its footage. Items that show the same footage are told apart by their order."""
    seen: Counter[tuple[Any, ...]] = Counter()
    scored = set(scored_items(validation).tolist())
    places = {}
    for item, span in enumerate(spans_in(validation.catalog)):
        place = short_fingerprint(span.origin or span.fingerprint), span.first
        seen[place] += 1
        if item in scored:
            places[(*place, seen[place])] = item
    return places


def _truth(validation: Validation, item: int, columns: Collection[str]) -> tuple[str | None, str]:
    """Returns an item's class, and a digest of its values in these columns, which hold any tags or numbers."""
    catalog = validation.catalog
    label = None if catalog.labels[item] == NO_LABEL else catalog.classes[catalog.labels[item]]
    return label, values_digest({name: catalog.columns[name] for name in columns}, item)


def describe_comparison(task: Task, comparison: dict[str, Any]) -> str:
    lines = [f"This run minus {comparison['run']}, on the {comparison['items']:,} items that both have scored:"]
    for name in shown_metrics(task, comparison["differences"]):
        difference = comparison["differences"][name]
        if name not in comparison["intervals"]:
            cause = "the groups are too few" if comparison["groups"] < FEWEST_GROUPS else "every group differs alike"
            lines.append(f"  {name} {difference:+.4g}: unclear, because {cause}")
            continue
        low, high = comparison["intervals"][name]
        verdict = "unclear" if low <= 0 <= high else "better" if (high < 0) == name.endswith(task.errors) else "worse"
        lines.append(f"  {name} {difference:+.4g}, 95% interval {low:+.4g} to {high:+.4g}: {verdict}")
    return "\n".join(
        [*lines, "This compares two trained models. To compare two settings, sweep their seeds and folds."]
    )
