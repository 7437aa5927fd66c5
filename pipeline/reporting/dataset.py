"""Writes the description of a dataset that `clipline check` prints."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from tabulate import tabulate

from pipeline.catalog.sources.base import Splits
from pipeline.plans import NO_LABEL
from pipeline.records import MAIN, Catalog


def describe_dataset(splits: Splits) -> str:
    parts = []
    if splits.catalogs:
        streams = [
            f'The stream "{name}":\n{_facts(splits, name)}' for name in next(iter(splits.catalogs.values())).streams
        ]
        parts = [_counts(splits), _facts(splits, MAIN), *streams]
    parts.append(splits.reading.describe())
    parts.append("\n".join(diagnostic.text for diagnostic in splits.diagnostics))
    bad = [f"  {entry.path!r}: {reason}" for entry, reason in splits.excluded]
    return "\n\n".join([*filter(None, parts), "\n".join([f"Unusable: {len(bad):,}", *bad])]) + "\n"


def _counts(splits: Splits) -> str:
    counts = [_class_counts(catalog) for catalog in splits.catalogs.values()]
    has_counts = any(count for split_counts in counts for label, count in split_counts.items() if label != NO_LABEL)
    names = dict(enumerate(splits.classes)) if has_counts else {}  # classes may belong to frames, and not to items
    if names and any(split_counts[NO_LABEL] for split_counts in counts):
        names[NO_LABEL] = "(no label)"
    rows = [[name, *(split_counts[label] for split_counts in counts)] for label, name in names.items()]
    rows.append([f"all ({len(splits.classes)} classes)", *map(len, splits.catalogs.values())])
    return tabulate(rows, ["items", *splits.catalogs], disable_numparse=[0])


def _class_counts(catalog: Catalog) -> Counter[int]:
    """Counts the items of each class. An item with several classes counts once for each."""
    if "labels" not in catalog.columns:
        return Counter(catalog.labels.tolist())
    counts: Counter[int] = Counter()
    for items in np.array_split(np.arange(len(catalog)), len(catalog) // 1024 + 1):
        flags = np.asarray(catalog.columns["labels"][items])
        counts.update(np.nonzero(flags)[1].tolist())
        counts[NO_LABEL] += int((~flags.any(axis=1)).sum())
    return counts


def _facts(splits: Splits, stream: str) -> str:
    facts: dict[str, list[Any]] = defaultdict(list)
    frame_bytes: dict[str, int] = {}  # by file
    cache_bytes = 0
    for split, whole in splits.catalogs.items():
        catalog = whole.stream(stream)
        for item in range(len(catalog)):
            path = catalog.path(item)
            if path not in frame_bytes:
                reader = catalog.owner(item)[0].reader
                index = catalog.stored(item).index
                frame_bytes[path] = reader.cache_codec(index).layout.itemsize
                for name, value in reader.facts(index).items():
                    facts[name].append(value)
            cache_bytes += 0 if split == "test" else int(catalog.lengths[item]) * frame_bytes[path]
    rows = [["files", f"{len(frame_bytes):,}"], *([name, _describe_values(values)] for name, values in facts.items())]
    rows += [*(_numbers(splits) if stream == MAIN else ()), ["a full cache", f"{cache_bytes / 1e9:,.3f} GB"]]
    return tabulate(rows, tablefmt="plain", disable_numparse=True)


def _numbers(splits: Splits) -> list[list[str]]:
    """Returns a table row for each column of floats, with its least, median and greatest value."""
    columns = defaultdict(list)
    for catalog in splits.catalogs.values():
        for name, column in catalog.columns.items():
            if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind == "f":
                columns[name].extend(column[~np.isnan(column)].tolist())
    spread = "least {:.6g}, median {:.6g}, most {:.6g}"
    return [[name, spread.format(*np.percentile(values, [0, 50, 100]))] for name, values in columns.items() if values]


def _describe_values(values: list[Any]) -> str:
    if isinstance(values[0], str):
        common = Counter(values).most_common()
        more = f", and {len(common) - 6} more" if len(common) > 6 else ""
        return ", ".join(f"{value} ({count:,})" for value, count in common[:6]) + more
    return "least {:,.1f}, median {:,.1f}, most {:,.1f}".format(*np.percentile(values, [0, 50, 100])).replace(".0", "")
