"""The names of splits, and the automatic split, which is stratified and never separates a group."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from pipeline.records import Entry
from pipeline.seeding import derive

# Each usual name of a split, with our name for it.
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def split_in_name(name: str) -> str | None:
    """Returns the split in a name such as `kinetics-400_val.csv` or `trainlist.txt`, or None."""
    words = [word.removesuffix("list") for word in re.findall("[a-z]+", name.lower())]
    return next((SPLITS[word] for word in words if word in SPLITS), None)


def group_of(entry: Entry) -> str:
    """Returns what an entry must stay together with: its group, or else its recording or its file."""
    return entry.group if entry.group is not None else entry.recording or entry.path


def held_out(
    groups: Sequence[str],
    strata: Sequence[str | None],
    fraction: float,
    seed: int,
    fold: int | None,
    barred: Collection[str] = (),
) -> list[bool]:
    """Whether each item goes to validation, given its group and its class. `barred` groups never do.

    Each class lines its groups up in a seeded order. With a fraction of 0.2, validation takes those whose
    middle lies in the first fifth of the line, or, for fold 3, in the fourth fifth. Classes too small for that
    share one line, where a line of their own would skew the sizes: in folds, or if their groups mix labels.
    """
    sizes = Counter(groups)
    labels = dict(zip(groups, strata))
    mixed = {group for group, label in zip(groups, strata) if label != labels[group]}
    by_class = defaultdict(list)
    group_counts = Counter(labels.values())
    for group, label in labels.items():
        pooled = group_counts[label] * fraction < 1 and (fold is not None or group in mixed)
        by_class[None if pooled else label].append(group)
    chosen = set()
    for line in by_class.values():
        # Barred groups go last, unless there are folds, which must stay the same for any weights.
        line.sort(key=lambda group: (fold is None and group in barred, derive(seed, "split", group)))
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
    return [group in chosen and group not in barred for group in groups]
