"""The names of splits, and the automatic split, which is stratified and never separates a group."""

import math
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

    Without a fold, each class lines its groups up in a seeded order. With a fraction of 0.2, validation takes those
    whose middle lies in the first fifth of the line. Classes too small for that share one line, if their groups mix
    labels.
    """
    if fold is not None:  # the folds must stay the same whichever groups are barred
        folds = even_folds(groups, strata, fraction, seed)
        return [folds[group] == fold and group not in barred for group in groups]
    sizes = Counter(groups)
    labels = dict(zip(groups, strata))
    mixed = {group for group, label in zip(groups, strata) if label != labels[group]}
    by_class = defaultdict(list)
    group_counts = Counter(labels.values())
    for group, label in labels.items():
        pooled = group_counts[label] * fraction < 1 and group in mixed
        by_class[None if pooled else label].append(group)
    chosen = set()
    for line in by_class.values():
        line.sort(key=lambda group: (group in barred, derive(seed, "split", group)))
        total = sum(sizes[group] for group in line)
        before = 0
        taken = 0
        for group in line:
            taken += (before + sizes[group] / 2) / total // fraction == 0
            before += sizes[group]
        chosen.update(line[: min(max(taken, 1), len(line) - 1)])  # a class with two groups or more is on both sides
    return [group in chosen and group not in barred for group in groups]


def even_folds(groups: Sequence[str], strata: Sequence[str | None], fraction: float, seed: int) -> dict[str, int]:
    """Returns each group's fold, so that every fold gets about `fraction` of every class. The last one gets the rest.

    Large groups are placed first, each in the fold that is most short of its classes, as in scikit-learn's
    `StratifiedGroupKFold`. That one's folds change with its version, and depend on the order of the items.
    """
    shares = [min(fraction, 1 - fold * fraction) for fold in range(math.ceil(1 / fraction - 1e-9))]
    totals = Counter(strata)
    members: dict[str, dict[str | None, int]] = defaultdict(dict)
    for group, label in zip(groups, strata):
        members[group][label] = members[group].get(label, 0) + 1

    def turn(group: str) -> float:
        """Sizes within a factor of two may swap places, so that another seed gives other folds."""
        return -sum(members[group].values()) * (1 + derive(seed, "split", group) % 2**32 / 2**32)

    counts: list[Counter[str | None]] = [Counter() for _ in shares]
    sizes = [0] * len(shares)
    folds = {}
    for group in sorted(members, key=lambda group: (turn(group), group)):
        own = sorted(members[group].items(), key=str)
        size = sum(count for _, count in own)
        # How full each fold would be of this group's classes, and then of items.
        fullness = [
            (
                round(sum(n * (counts[fold][label] + n / 2) / totals[label] for label, n in own) / share, 12),
                round((sizes[fold] + size / 2) / share, 6),
            )
            for fold, share in enumerate(shares)
        ]
        folds[group] = fold = fullness.index(min(fullness))
        counts[fold].update(members[group])
        sizes[fold] += size
    return folds
