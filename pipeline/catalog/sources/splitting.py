"""Gives each item of a source its split, and keeps what is trained on out of what is scored."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import compress

import numpy as np

from pipeline.catalog.copies.listed import NearCopies, read_groups
from pipeline.catalog.diagnostics import doubt
from pipeline.catalog.items import Item
from pipeline.catalog.known import EARLIER, Footage, Known, span_of
from pipeline.catalog.leaks import (
    LEFT_OUT,
    TO_ALLOW,
    YIELDS_TO,
    about_groups,
    about_parts,
    numbered_parts,
    with_copies_joined,
    with_groups_of_others,
    without_copies,
)
from pipeline.catalog.reading import reading
from pipeline.catalog.sources.keys import SourceKeys
from pipeline.catalog.splits import TRAINED_ON
from pipeline.catalog.splitting import group_of, held_out
from pipeline.common.files import printable
from pipeline.errors import Diagnostic, UserError
from pipeline.records import Entry
from pipeline.seeding import Ints, derive

Sides = tuple[list[str], list[Diagnostic]]  # each item's split, and the diagnostics about the splits
Digest = Callable[[Item], str]  # gives the digest of an item's values, as `items.jsonl` has it


def entries_to_index(
    keys: SourceKeys, entries: list[Entry], splits: Collection[str], own_splits: set[str]
) -> list[Entry]:
    """Returns the entries of these splits, and of any other split that affects which items they get."""
    has_val = "val" in own_splits
    if keys.fold is not None and (has_val or not keys.val_fraction or keys.fold * keys.val_fraction > 1 - 1e-9):
        raise UserError("data.fold is 0 to 4 for a val_fraction of 0.2, on data with no validation split.")
    if "all" in splits:
        return entries
    needed = {*splits, *(other for split in splits for other in YIELDS_TO.get(split, ()))}
    needed |= {"train"} if "val" in splits and not has_val else set()
    # The run's recorded splits overrule the data's own.
    if splits and keys.known_items.as_begun and keys.known_items.places:
        needed = set(own_splits)
    needed -= {"val"} if keys.val_fraction == 0 else set()
    return [entry for entry in entries if (entry.split or "train") in needed]


def about_given_splits(keys: SourceKeys, entries: list[Entry], splits: Collection[str]) -> list[Diagnostic]:
    """Reports groups and recordings that are in training and in another split. It needs no file to be opened."""
    if keys.allow_leaks or keys.known_items.only_scores or not {"train", "val"} & set(splits):
        return []
    if all(entry.split in (None, "train") for entry in entries):
        return []
    fix = "If they are no groups of related items, leave data.group_pattern out or add data.columns.group=none."
    diagnostics = about_groups(entries, fix)
    return diagnostics + (about_parts(entries, keys.labels.strata(entries)) if keys.group_parts else [])


def assign_splits(
    keys: SourceKeys,
    items: list[Item],
    splits: Collection[str],
    *,
    has_val: bool,
    trained_paths: Collection[str],
    digest_of: Digest,
) -> Sides:
    """Gives each item its split, and checks that nothing which is scored has been or will be trained on.

    `has_val` says whether the data has a validation split of its own. `trained_paths` are files that a model made
    from its own training items.
    """
    known = keys.known_items
    near = NearCopies(read_groups(keys.copies))
    trained = _trained(keys, items, splits, trained_paths, near)
    sides, diagnostics = [item.entry.split or "train" for item in items], list[Diagnostic]()
    if known.places and (known.as_begun or not has_val):
        sides = _recorded_splits(known, items, sides, digest_of)
    elif keys.val_fraction and not has_val and {"train", "val"} & set(splits):
        sides, diagnostics = _automatic_split(keys, items, sides, trained, near)
        if "test" in sides and "val" in sides:
            text = "Validation is taken out of the training items. The test split is left to clipline evaluate."
            diagnostics.append(Diagnostic(text, logging.INFO))
    if not keys.allow_leaks and set(splits) != {"all"}:
        if known.held_groups and not known.as_begun and not known.only_scores:
            can_move = bool(keys.val_fraction) and not has_val
            sides, about_others = with_groups_of_others(items, sides, known.held_groups, can_move=can_move)
            diagnostics += about_others
        if not known.only_scores:
            diagnostics += _leave_out_copies_of_trained(known, items, sides, trained, near)
        sides, about_copies = without_copies(items, sides, known.held_out, near)
        diagnostics += about_copies
    if known.trained and not keys.allow_leaks and not known.as_begun:
        scored = set(splits) - {"train"}
        for number, (item, side) in enumerate(zip(items, sides)):
            is_scored = side in scored or ("all" in scored and known.only_scores)
            if is_scored and number not in trained and known.trained.has_group(item.entry.group):
                text = f'The model was trained on the group "{item.entry.group}", which has {item.entry.path}.'
                fix = "Leave such groups out, or give groups that are not the same different names."
                return sides, [doubt(printable(f"{text} {fix} {TO_ALLOW}"))]
    if known.only_scores:
        return _without_trained(items, sides, trained, splits)
    if seen := [items[number].entry.path for number in sorted(trained) if sides[number] == "val"]:
        text = f"The earlier run was trained on {len(seen):,} validation items, such as {printable(seen[0])}."
        diagnostics.append(doubt(f"{text} Take them out of validation, or start from other weights. {TO_ALLOW}"))
    return sides, diagnostics


def _trained(
    keys: SourceKeys, items: list[Item], splits: Collection[str], trained_paths: Collection[str], near: NearCopies
) -> set[int]:
    """Returns the numbers of the items that the model was trained on, or that the model which made them was."""
    known = keys.known_items
    if keys.allow_leaks:
        return set()
    paths = trained_paths if known.only_scores or "all" not in splits else ()
    if not (known.trained or paths):
        return set()
    footage = Footage(known.trained, near) if near.numbers else known.trained
    return {
        number
        for number, span in enumerate(map(span_of, items))
        if span.path in paths
        or footage.overlapping(span)
        or (known.parent_splits and not footage.has_file(span) and known.parent_split(span) == "train")
    }


def _leave_out_copies_of_trained(
    known: Known, items: list[Item], sides: list[str], trained: Collection[int], near: NearCopies
) -> list[Diagnostic]:
    """Changes `sides`, to leave out the validation items that are near copies of what the weights have learnt."""
    spans = {number: span_of(items[number]) for number in trained if sides[number] == "val"}
    copies = [
        number
        for number, span in spans.items()
        if near.group(span.fingerprint, span.origin) is not None and not known.trained.overlapping(span)
    ]
    for number in copies:
        sides[number] = LEFT_OUT
        reading().leave_out(spans[number].path, "the earlier run was trained on a near copy of it")
    text = f"{len(copies):,} val items are near copies of what the earlier run was trained on, and are left out."
    return [Diagnostic(text)] if copies else []


def _recorded_splits(known: Known, items: list[Item], stated: list[str], digest_of: Digest) -> list[str]:
    """Gives the items the splits that a run has recorded. Items with one path and first frame are told apart by their
    values.
    """
    sides = []
    for item, side in zip(items, stated):
        places = known.places.get((item.entry.path, item.first), ()) if known.as_begun or side == "train" else ()
        recorded = {split for split, _ in places}
        if len(recorded) > 1:
            digest = digest_of(item)
            recorded = {split for split, values in places if values == digest}
        sides.append(recorded.pop() if len(recorded) == 1 else side)
        if sides[-1] == LEFT_OUT:
            reading().leave_out(item.entry.path, "the run began without it")
    return sides


def _automatic_split(
    keys: SourceKeys, items: list[Item], stated: list[str], trained: Collection[int], near: NearCopies
) -> Sides:
    """Moves a share of the training items to validation, and keeps items from one source together."""
    numbers = [number for number, side in enumerate(stated) if side == "train"]
    training = [items[number] for number in numbers]
    entries = [item.entry for item in training]
    strata = keys.labels.strata(entries)
    groups = list(map(group_of, entries))
    diagnostics, about_guess = [], []
    if keys.group_parts:
        parts = [part or group for part, group in zip(numbered_parts(entries, strata), groups)]
        about_guess = _about_joining(entries, groups, parts, "parts of one recording", "group_parts")
        diagnostics += about_guess
        groups = parts
    if keys.group_copies or keys.copies:
        copies = with_copies_joined(training, groups, near, exact=keys.group_copies)
        key = "copies" if keys.copies else "group_copies"
        diagnostics += _about_joining(entries, groups, copies, "copies of one another", key)
        groups = copies
    earlier = Footage() if keys.allow_leaks else keys.known_items.trained
    barred = {
        group
        for number, group in zip(numbers, groups)
        if number in trained or (earlier and earlier.has_group(items[number].entry.group))
    }
    continues = bool(keys.known_items.validated)
    if continues:
        chosen = _as_in_parent(keys, training, groups, strata, barred)
    else:
        chosen = held_out(groups, strata, keys.val_fraction, keys.split_seed, keys.fold, barred)
    if barred and not (continues and any(chosen)):
        diagnostics.append(_about_barred(sum(group in barred for group in groups), sum(chosen)))
    elif numbers and not any(chosen):
        text = "There are too few items or groups to set any aside, so there is no validation."
        diagnostics.append(Diagnostic(text))
    if about_guess and not barred and (share := _lopsided_share(chosen, strata, keys.val_fraction)) is not None:
        text = f"{about_guess[0].text} That gives validation {share:.0%} of a class, not {keys.val_fraction:.0%}."
        fix = "If they are separate recordings, add data.group_parts=false. If not, state it in data.group_pattern."
        diagnostics.append(doubt(f"{text}\n{fix}"))
    sides = list(stated)
    for number, is_val in zip(numbers, chosen):
        sides[number] = "val" if is_val else "train"
    return sides, diagnostics


def _as_in_parent(
    keys: SourceKeys, items: list[Item], groups: list[str], strata: list[str | None], barred: set[str]
) -> list[bool]:
    """Says whether each item is validated. Groups keep their earlier split, and new ones top up their class's share."""
    before = [keys.known_items.parent_split(span_of(item)) for item in items]
    is_validated = {group: True for group, split in zip(groups, before) if split == "val"}
    is_validated |= dict.fromkeys(
        [*barred, *(group for group, split in zip(groups, before) if split in ("train", EARLIER))], False
    )
    sizes, totals, labels = Counter(groups), Counter(strata), dict(zip(groups, strata))
    taken = Counter(stratum for group, stratum in zip(groups, strata) if is_validated.get(group))
    for group in sorted(sizes.keys() - is_validated.keys(), key=lambda group: derive(keys.split_seed, "split", group)):
        label = labels[group]
        is_short = taken[label] + sizes[group] / 2 < keys.val_fraction * totals[label]
        is_validated[group] = sizes[group] < totals[label] and (is_short or not taken[label])
        taken[label] += sizes[group] * is_validated[group]
    return [is_validated[group] for group in groups]


def related_groups(keys: SourceKeys, items: list[Item], dataset: str, groups_are_local: bool) -> Ints:
    """Returns a number for each item, which is the same for those that the automatic split would keep together.

    Only a group that the user has stated gets the same number in another dataset.
    """
    entries = [item.entry for item in items]
    parts = numbered_parts(entries, keys.labels.strata(entries)) if keys.group_parts else [None] * len(items)
    groups = [part or group_of(entry) for part, entry in zip(parts, entries)]
    groups = with_copies_joined(items, groups, NearCopies(read_groups(keys.copies)), exact=keys.group_copies)
    stated = set() if groups_are_local else {entry.group for entry in entries}
    return np.array([derive(group, "" if group in stated else dataset) for group in groups])


def _lopsided_share(chosen: Sequence[bool], strata: Sequence[str | None], fraction: float) -> float | None:
    """Returns validation's largest share of any class, if that is far above or below `fraction`."""
    sizes = Counter(strata)
    taken = Counter(compress(strata, chosen))
    most = max(taken[stratum] / size for stratum, size in sizes.items())
    return None if fraction / 4 <= most <= max(2 * fraction, 0.75) else most


def _about_joining(
    entries: Sequence[Entry], before: list[str], after: list[str], what: str, key: str
) -> list[Diagnostic]:
    first_of: dict[str, int] = {}
    joined = []
    for number, group in enumerate(after if after != before else ()):
        first = first_of.setdefault(group, number)
        joined += [(first, number)] if before[first] != before[number] else []
    if not joined:
        return []
    example = printable(" and ".join(entries[number].path for number in joined[0]))
    count = len({number for pair in joined for number in pair})
    text = f"{count:,} items are taken for {what}, such as {example}, and so stay in one split (data.{key})."
    return [Diagnostic(text, logging.INFO)]


def _about_barred(barred: int, chosen: int) -> Diagnostic:
    text = f"{barred:,} items trained the earlier run, or belong with one that did"
    if chosen:
        return Diagnostic(f"{text}, so validation takes {chosen:,} of the others.", logging.INFO)
    fix = "Add items that it has not seen, or train without validation: data.val_fraction=0."
    return doubt(f"{text}, which leaves none for validation. {fix} {TO_ALLOW}")


def _without_trained(items: list[Item], sides: list[str], trained: Collection[int], splits: Collection[str]) -> Sides:
    seen = [number for number in sorted(trained) if sides[number] in splits or "all" in splits]
    for number in seen:
        sides[number] = TRAINED_ON
        reading().leave_out(items[number].entry.path, TRAINED_ON)
    text = f"{len(seen):,} items are not scored, because the model was trained on them. --split all scores every item."
    return sides, [Diagnostic(text)] if seen else []
