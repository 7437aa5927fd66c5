"""A source's third stage: giving each item its split, and keeping what is trained on out of what is scored."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, field_validator

from pipeline.catalog.items import Item
from pipeline.catalog.kept import kept_column
from pipeline.catalog.known.base import Known
from pipeline.catalog.known.footage import Footage, span_of
from pipeline.catalog.leaks.check import (
    LEFT_OUT,
    TO_ALLOW,
    YIELDS_TO,
    about_groups,
    about_parts,
    with_groups_of_others,
    without_copies,
)
from pipeline.catalog.leaks.groups import numbered_parts, with_copies_joined
from pipeline.catalog.reading import reading
from pipeline.catalog.remarks import Remark, doubt
from pipeline.catalog.sources.stages.indexing import Indexer
from pipeline.catalog.splits import TRAINED_ON, values_digest
from pipeline.catalog.splitting import group_of, held_out
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.records import Column, Entry
from pipeline.storage.base import AnyPath

Sides = tuple[list[str], list[Remark]]  # each item's split, and what a user should know of that


class Splitter(Indexer):
    # The share that is set aside if the data has no validation split of its own. 0 turns validation off.
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2
    split_seed: int = 0  # the seed that chooses the validation share
    fold: NonNegativeInt | None = None  # which share to set aside in cross-validation: 0 to 4 if `val_fraction` is 0.2
    # A regular expression whose first capture in an item's path is its group, which no split may separate. Where it
    # matches, it takes the place of a `group` column.
    group_pattern: str | None = None
    # Whether the validation share keeps identical files on one side. Otherwise the training copy is left out.
    group_copies: bool = True
    # Whether names such as `v_Jump_g01_c02.avi` are taken for the parts of one recording, which no split may separate.
    group_parts: bool = True
    # Lets validation and test have copies, groups and items of training, so that their scores are too good.
    allow_leaks: bool = False
    # What stored runs say about the items. Commands set it, so it is in no YAML file.
    known_items: Known = Field(default=Known(), exclude=True, repr=False)

    @field_validator("group_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(r"put brackets around the part that names the group, as in (.*)_c\d+")
        except re.error as error:
            raise ValueError(f"this is not a regular expression ({error})") from None
        return pattern

    def with_known(self, known: Known) -> Self:
        return self.model_copy(update={"known_items": known})

    def trained_paths(self, root: AnyPath) -> Collection[str]:
        """For files that a model made: those whose sources that model was trained on."""
        return ()

    def _columns(self, items: list[Item], classes: list[str]) -> dict[str, Column]:
        kept = {name: kept_column([item.entry.values[name] for item in items]) for name in self.keep}
        return kept | self.labels.columns(items, classes)

    def _needed(self, entries: list[Entry], splits: Collection[str], own_splits: set[str]) -> list[Entry]:
        """The entries to index: those of these splits, and of any others that decide which items these have."""
        has_val = "val" in own_splits
        if self.fold is not None and (has_val or not self.val_fraction or self.fold * self.val_fraction > 1 - 1e-9):
            raise UserError("data.fold is 0 to 4 for a val_fraction of 0.2, on data with no validation split.")
        if "all" in splits:
            return entries
        needed = {*splits, *(other for split in splits for other in YIELDS_TO.get(split, ()))}
        needed |= {"train"} if "val" in splits and not has_val else set()
        if splits and self.known_items.as_begun and self.known_items.places:  # which overrule the data's own splits
            needed = set(own_splits)
        needed -= {"val"} if self.val_fraction == 0 else set()
        return [entry for entry in entries if (entry.split or "train") in needed]

    def _about_given_splits(self, entries: list[Entry], splits: Collection[str]) -> list[Remark]:
        """Looks for groups and recordings that lie on both sides. That takes only the names."""
        if self.allow_leaks or self.known_items.only_scores or not {"train", "val"} & set(splits):
            return []
        if all(entry.split in (None, "train") for entry in entries):
            return []
        fix = "If they are no groups of related items, leave data.group_pattern out or add data.columns.group=none."
        remarks = about_groups(entries, fix)
        return remarks + (about_parts(entries, self.labels.strata(entries)) if self.group_parts else [])

    def _sides(
        self, root: AnyPath, items: list[Item], classes: list[str], splits: Collection[str], has_val: bool
    ) -> Sides:
        known = self.known_items
        trained = self._trained(root, items, splits)
        sides, remarks = [item.entry.split or "train" for item in items], list[Remark]()
        if known.places and (known.as_begun or not has_val):
            sides = self._as_placed(items, sides, classes)
        elif self.val_fraction and not has_val and {"train", "val"} & set(splits):
            sides, remarks = self._made_up(items, sides, trained)
            if "test" in sides and "val" in sides:
                text = "Validation is taken out of the training items. The test split is left to clipline evaluate."
                remarks.append(Remark(logging.INFO, text))
        if not self.allow_leaks and set(splits) != {"all"}:
            if known.held_groups and not known.as_begun and not known.only_scores:
                can_move = bool(self.val_fraction) and not has_val
                sides, about_others = with_groups_of_others(items, sides, known.held_groups, can_move=can_move)
                remarks += about_others
            sides, about_copies = without_copies(items, sides, known.held_out)
            remarks += about_copies
        if known.trained and not self.allow_leaks and not known.as_begun:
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
            remarks.append(doubt(f"{text} Take them out of validation, or start from other weights. {TO_ALLOW}"))
        return sides, remarks

    def _trained(self, root: AnyPath, items: list[Item], splits: Collection[str]) -> set[int]:
        """Numbers the items that the model has learnt from, or the model that made them."""
        known = self.known_items
        if self.allow_leaks:
            return set()
        paths = self.trained_paths(root) if known.only_scores or "all" not in splits else ()
        if not (known.trained or paths):
            return set()
        return {
            number
            for number, item in enumerate(items)
            if item.entry.path in paths or known.trained.overlapping(span_of(item))
        }

    def _as_placed(self, items: list[Item], stated: list[str], classes: list[str]) -> list[str]:
        """Gives the items the splits that a run has recorded. Those that begin at one frame differ in their values."""
        known = self.known_items
        sides = []
        for item, side in zip(items, stated):
            places = known.places.get((item.entry.path, item.first), ()) if known.as_begun or side == "train" else ()
            found = {split for split, _ in places}
            if len(found) > 1:
                digest = values_digest(self._columns([item], classes), 0)
                found = {split for split, values in places if values == digest}
            sides.append(found.pop() if len(found) == 1 else side)
            if sides[-1] == LEFT_OUT:
                reading().leave_out(item.entry.path, "the run began without it")
        return sides

    def _made_up(self, items: list[Item], stated: list[str], trained: Collection[int]) -> Sides:
        """Sets a share of the training items aside. It keeps together all that come from one source."""
        numbers = [number for number, side in enumerate(stated) if side == "train"]
        training = [items[number] for number in numbers]
        entries = [item.entry for item in training]
        strata = self.labels.strata(entries)
        groups = list(map(group_of, entries))
        remarks, about_guess = [], []
        if self.group_parts:
            parts = [part or group for part, group in zip(numbered_parts(entries, strata), groups)]
            about_guess = _about_joining(entries, groups, parts, "parts of one recording", "group_parts")
            remarks += about_guess
            groups = parts
        if self.group_copies:
            copies = with_copies_joined(training, groups)
            remarks += _about_joining(entries, groups, copies, "copies of one another", "group_copies")
            groups = copies
        earlier = Footage() if self.allow_leaks else self.known_items.trained
        barred = {
            group
            for number, group in zip(numbers, groups)
            if number in trained or (earlier and earlier.has_group(items[number].entry.group))
        }
        chosen = held_out(groups, strata, self.val_fraction, self.split_seed, self.fold, barred)
        if barred:
            remarks.append(_about_barred(sum(group in barred for group in groups), sum(chosen)))
        elif numbers and not any(chosen):
            text = "There are too few items or groups to set any aside, so there is no validation."
            remarks.append(Remark(logging.WARNING, text))
        if about_guess and not barred and (share := _lopsided_share(chosen, strata, self.val_fraction)) is not None:
            text = f"{about_guess[0].text} That gives validation {share:.0%} of a class, not {self.val_fraction:.0%}."
            fix = "If they are separate recordings, add data.group_parts=false. If not, state it in data.group_pattern."
            remarks.append(doubt(f"{text}\n{fix}"))
        sides = list(stated)
        for number, is_val in zip(numbers, chosen):
            sides[number] = "val" if is_val else "train"
        return sides, remarks


def _lopsided_share(chosen: Sequence[bool], strata: Sequence[str | None], fraction: float) -> float | None:
    """Returns validation's share, if it has most of some class, or next to nothing of them all."""
    sizes = Counter(strata)
    taken = Counter(compress(strata, chosen))
    most = max(taken[stratum] / size for stratum, size in sizes.items())
    return None if fraction / 4 <= most <= max(2 * fraction, 0.75) else most


def _about_joining(entries: Sequence[Entry], before: list[str], after: list[str], what: str, key: str) -> list[Remark]:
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
    return [Remark(logging.INFO, text)]


def _about_barred(barred: int, chosen: int) -> Remark:
    text = f"{barred:,} items trained the earlier run, or belong with one that did"
    if chosen:
        return Remark(logging.INFO, f"{text}, so validation takes {chosen:,} of the others.")
    fix = "Add items that it has not seen, or train without validation: data.val_fraction=0."
    return doubt(f"{text}, which leaves none for validation. {fix} {TO_ALLOW}")


def _without_trained(items: list[Item], sides: list[str], trained: Collection[int], splits: Collection[str]) -> Sides:
    seen = [number for number in sorted(trained) if sides[number] in splits or "all" in splits]
    for number in seen:
        sides[number] = TRAINED_ON
        reading().leave_out(items[number].entry.path, TRAINED_ON)
    text = f"{len(seen):,} items are not scored, because the model was trained on them. --split all scores every item."
    return sides, [Remark(logging.WARNING, text)] if seen else []
