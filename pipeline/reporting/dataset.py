"""What `clipline check` says of a dataset."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from tabulate import tabulate

from pipeline.catalog import Splits
from pipeline.records import NO_LABEL


def describe_dataset(splits: Splits) -> str:
    parts = [_counts(splits), _facts(splits), _leaks(splits)] if splits.catalogs else []
    bad = [f"  {entry.path!r}: {reason}" for entry, reason in splits.excluded]
    return "\n\n".join([*filter(None, parts), "\n".join([f"Unusable: {len(bad):,}", *bad])]) + "\n"


def _counts(splits: Splits) -> str:
    counts = [Counter(catalog.labels.tolist()) for catalog in splits.catalogs.values()]
    names = dict(enumerate(splits.classes)) | (
        {NO_LABEL: "(no label)"} if any(NO_LABEL in each for each in counts) else {}
    )
    rows = [[name, *(each[label] for each in counts)] for label, name in names.items()]
    rows.append([f"all ({len(splits.classes)} classes)", *(each.total() for each in counts)])
    return tabulate(rows, ["items", *splits.catalogs], disable_numparse=[0])


def _facts(splits: Splits) -> str:
    facts: dict[str, list[Any]] = defaultdict(list)
    files, cache_bytes = set(), 0
    for split, catalog in splits.catalogs.items():
        for item in range(len(catalog)):
            index = catalog.stored(item).index
            cache_bytes += 0 if split == "test" else int(catalog.lengths[item]) * catalog.reader.layout(index).itemsize
            for name, value in catalog.reader.facts(index).items() if catalog.path(item) not in files else ():
                facts[name].append(value)
            files.add(catalog.path(item))
    rows = [["files", f"{len(files):,}"], *([name, _spread(values)] for name, values in facts.items())]
    rows.append(["a full cache", f"{cache_bytes / 1e9:,.3f} GB"])
    return tabulate(rows, tablefmt="plain", disable_numparse=True)


def _spread(values: list[Any]) -> str:
    if isinstance(values[0], str):
        common = Counter(values).most_common()
        more = f", and {len(common) - 6} more" if len(common) > 6 else ""
        return ", ".join(f"{value} ({count:,})" for value, count in common[:6]) + more
    return "least {:,.1f}, median {:,.1f}, most {:,.1f}".format(*np.percentile(values, [0, 50, 100])).replace(".0", "")


def _leaks(splits: Splits) -> str:
    """Goes by contents, so it also finds a copy under another name."""
    if not {"train", "val"} <= splits.catalogs.keys():
        return ""
    train, val = (
        {catalog.stored(item).fingerprint: catalog.path(item) for item in range(len(catalog))}
        for catalog in (splits["train"], splits["val"])
    )
    shared = [f"  {train[fingerprint]} = {path}" for fingerprint, path in val.items() if fingerprint in train]
    return "\n".join([f"Files in both train and val: {len(shared):,}", *shared])
