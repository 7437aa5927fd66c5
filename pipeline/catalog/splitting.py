"""Names of splits, and a made-up validation split that is stratified and never separates a group."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from pipeline.records import Entry
from pipeline.seeding import derive

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def split_in_name(name: str) -> str | None:
    """The split of a file called `kinetics-400_val.csv` or `trainlist.txt`."""
    words = [word.removesuffix("list") for word in re.findall("[a-z]+", name.lower())]
    return next((SPLITS[word] for word in words if word in SPLITS), None)


def group_of(entry: Entry) -> str:
    return entry.path if entry.group is None else entry.group


def held_out(
    entries: Sequence[Entry], fraction: float, seed: int, fold: int | None, strata: Sequence[str | None] | None = None
) -> list[bool]:
    """Whether each entry goes to validation. `strata` stand in for the entries' labels.

    Each class lines its groups up in a seeded order. With a fraction of 0.2, validation takes those whose
    middle lies in the first fifth of the line, or, for fold 3, in the fourth fifth. Classes too small for that
    share one line, where a line of their own would skew the sizes: in folds, or if their groups mix labels.
    """
    groups = list(map(group_of, entries))
    sizes = Counter(groups)
    strata = strata or [entry.label for entry in entries]
    labels = dict(zip(groups, strata))
    mixed = {group for group, label in zip(groups, strata) if label != labels[group]}
    by_class = defaultdict(list)
    group_counts = Counter(labels.values())
    for group, label in labels.items():
        pooled = group_counts[label] * fraction < 1 and (fold is not None or group in mixed)
        by_class[None if pooled else label].append(group)
    chosen = set()
    for line in by_class.values():
        line.sort(key=lambda group: derive(seed, "split", group))
        total = sum(sizes[group] for group in line)
        before = 0
        taken = []
        for group in line:
            if (before + sizes[group] / 2) / total // fraction == (fold or 0):
                taken.append(group)
            before += sizes[group]
        if fold is None:  # a class with two groups or more is on both sides
            taken = line[: min(max(len(taken), 1), len(line) - 1)]
        chosen.update(taken)
    return [group in chosen for group in groups]
