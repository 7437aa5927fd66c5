"""Ranks items by how much the models of some runs disagree with their labels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from pipeline.catalog.known import MARKED_FRAME
from pipeline.catalog.splits import Splits, item_records
from pipeline.common.spreadsheets import number_cell
from pipeline.records import Catalog
from pipeline.reporting.scores import baseline_name
from pipeline.reporting.summary import headline, summarize
from pipeline.runs.checkpoints import NEWEST_FIRST, peek
from pipeline.runs.folder import Run, read_lines
from pipeline.storage.folders import short_fingerprint
from pipeline.tasks.base import Task
from pipeline.tasks.doubts import doubts

LEAST_SKILL = 0.5  # the share of the way from the baseline to a perfect score
Place = tuple[str, int]  # an item's split in the data as it is now, and its number there


class Suspect(NamedTuple):
    catalog: Catalog
    item: int
    split: str
    label: str
    suggested: str
    score: float  # the higher, the more suspect


@dataclass
class Evidence:
    """What the runs say of one item, as in `training.item_stats`."""

    count: float = 0
    loss: float = 0
    doubt: float = 0
    margin: float = 0
    least: float = np.inf
    rival: int = -1

    def add(self, count: float, loss: float, doubt: float, margin: float, least: float, rival: float) -> None:
        self.count += count
        self.loss += loss
        self.doubt += doubt
        self.margin += margin
        if least < self.least:
            self.least, self.rival = least, int(rival)


def rank_items(runs: list[Run], splits: Splits, kind: str) -> tuple[list[Suspect], str]:
    """Returns the items that can be judged, the most suspect first, and a sentence on how they were judged.

    An item whose file or label has changed since a run is not judged by that run.
    """
    present = {_identity(item): place for place, item in _numbered(item_records(splits))}
    places = [{place: present.get(_identity(item)) for place, item in _numbered(read_lines(run.items))} for run in runs]
    validated = {frozenset(now for (split, _), now in own.items() if split == "val") for own in places}
    tallies = [_tallies(run) for run in runs]
    held_out_only = len(validated) > 1 or not any(tallies)
    evidence = _from_predictions(runs, places, splits, kind) if held_out_only else {}
    how = "Each item is judged by the last prediction of the runs that did not train on it."
    if not evidence:
        evidence = _from_tallies(tallies, places, ["val"] if held_out_only else ["train", "val"])
        how = "Each item is judged by the mean of all the scores that it got during the run."
    if evidence and all(own.rival < 0 for own in evidence.values()):
        how = "Each item is judged by its mean loss during the run."
    suspects = [_suspect(splits, place, own, kind) for place, own in evidence.items()]
    if left := sum(len(splits.catalogs.get(split, ())) for split in ("train", "val")) - len(suspects):
        how += f" {left:,} items are not judged, because they were never scored in that way, or have changed since."
    return sorted(suspects, key=lambda suspect: -np.nan_to_num(suspect.score, nan=np.inf)), how


def _identity(item: Mapping[str, Any]) -> tuple[Any, ...]:
    keys = ("path", "first", "length", "label", "values", MARKED_FRAME)
    return short_fingerprint(item["fingerprint"]), *map(item.get, keys)


def _numbered(items: Iterator[dict[str, Any]]) -> Iterator[tuple[Place, dict[str, Any]]]:
    for split, own in groupby(items, itemgetter("split")):
        yield from (((split, number), item) for number, item in enumerate(own))


def _tallies(run: Run) -> dict[str, Any]:
    return next(filter(None, (peek(run.checkpoint(name)).get("items") for name in NEWEST_FIRST)), {})


def _from_tallies(
    tallies: list[dict[str, Any]], places: list[dict[Place, Place | None]], splits: list[str]
) -> dict[Place, Evidence]:
    evidence: dict[Place, Evidence] = defaultdict(Evidence)
    for tally, own_places in zip(tallies, places):
        for split in (split for split in splits if split in tally):
            columns = {name: column.tolist() for name, column in tally[split].items()}
            for number, count in enumerate(columns["count"]):
                if count and (place := own_places.get((split, number))):
                    evidence[place].add(**{name: column[number] for name, column in columns.items()})
    return evidence


def _from_predictions(
    runs: list[Run], places: list[dict[Place, Place | None]], splits: Splits, kind: str
) -> dict[Place, Evidence]:
    """Judges each item by its mean scores in the runs' last validations."""
    scores = defaultdict(list)
    for run, own_places in zip(runs, places):
        numbers = defaultdict(list)  # the predictions are in the items' order, but lack any that was damaged
        for (split, number), line in _numbered(read_lines(run.items)):
            numbers[split, line["path"], line["first"]].append(number)
        for line, row in zip(read_lines(run.predictions), np.load(run.scores) if run.scores.exists() else ()):
            waiting = numbers["val", line["path"], line["first_frame"]]
            if waiting and (place := own_places.get(("val", waiting.pop(0)))):
                scores[place].append(row)
    evidence = {}
    for (split, item), rows in scores.items():
        catalog, mean = splits[split], np.mean(rows, axis=0, dtype=np.float64, keepdims=True)
        if judged := doubts(kind, catalog, np.array([item]), np.asarray(mean)):
            doubt, margin, rival = (column.item() for column in judged)
            evidence[split, item] = Evidence(1, 0, doubt, margin, margin, rival)
    return evidence


def _suspect(splits: Splits, place: Place, evidence: Evidence, kind: str) -> Suspect:
    split, item = place
    catalog, items = splits[split], np.array([item])
    doubt = evidence.doubt / evidence.count
    label = catalog.classes[catalog.labels[item]] if catalog.labels[item] >= 0 else ""
    if evidence.rival < 0:
        return Suspect(catalog, item, split, label, "", evidence.loss / evidence.count)
    if kind == "number":
        number = float(catalog.columns["targets"][items][0])
        return Suspect(catalog, item, split, number_cell(number), f"{number + doubt:.6g}", abs(doubt))
    labels = {label}
    if kind == "many classes":
        labels = {catalog.classes[tag] for tag in np.flatnonzero(catalog.columns["labels"][items][0])}
    rival = {catalog.classes[evidence.rival]}
    changed = labels ^ rival if kind == "many classes" else rival
    suggested = changed if evidence.margin < 0 else labels
    return Suspect(catalog, item, split, ";".join(sorted(labels)), ";".join(sorted(suggested)), doubt)


def about_skill(runs: list[Run]) -> str | None:
    """Returns a warning if the models have learnt too little to judge labels, or if that cannot be told."""
    summaries = list(map(summarize, runs))
    name = next((key for key in headline(runs[0].read_record()) if baseline_name(key) in summaries[0]), None)
    if name is None:
        return "Without a validation that has a baseline, there is no telling whether the model has learnt enough."
    score, baseline = (
        np.array([summary.get(key) for summary in summaries], float).mean() for key in (name, baseline_name(name))
    )
    perfect = 0 if name.endswith(Task.errors) else 1
    if baseline != perfect and (score - baseline) / (perfect - baseline) >= LEAST_SKILL:
        return None
    return (
        f"The model has learnt too little to judge labels: {name} is {score:.3g}, beside a baseline of {baseline:.3g}. "
        "The first items are those that it finds hard, and many will be right. Train longer, or use a better model."
    )
