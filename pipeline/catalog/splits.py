"""A loaded dataset, and the list of its items that a run stores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from pipeline.catalog.known import MARKED_FRAME, ORIGIN, marked_frame
from pipeline.catalog.reading import Reading
from pipeline.catalog.streams.placing import streams_of
from pipeline.common.digests import value_bytes
from pipeline.common.files import json_line
from pipeline.errors import Diagnostic, UserError
from pipeline.plans import NO_LABEL
from pipeline.records import Catalog, Column, Entry

TRAINED_ON = "the model was trained on it"  # why an item is not scored


@dataclass(frozen=True)
class BadLimit:
    """Applies `data.max_bad_fraction` to clips whose damage shows only when they are decoded."""

    most: float = 1.0
    unusable: Mapping[str, float] = field(default_factory=dict)  # the share of each split that was left out before

    def check(self, split: str, lost: int, clips: int, where: str = "") -> None:
        """Raises if the `lost` clips and the split's unusable items together exceed the limit."""
        unusable = self.unusable.get(split, 0.0)
        share = unusable + (1 - unusable) * lost / max(clips, 1)
        if share > self.most + 1e-9:
            causes = []
            if lost:
                causes.append(f"{lost:,} of its {clips:,} clips are damaged")
            if unusable:
                causes.append(f"{unusable:.0%} of its items are missing or unusable")
            raise UserError(
                f"{share:.0%} of the {split} split{where} is lost: {', and '.join(causes)}. Put back or mend "
                f"those files. To go on without them, raise data.max_bad_fraction (now {self.most:g})."
            )


@dataclass(frozen=True)
class Splits:
    """A loaded dataset: a catalog for each split that has items, and what was left out."""

    catalogs: dict[str, Catalog]
    classes: list[str]
    excluded: list[tuple[Entry, str]]
    has_own_val: bool  # if not, any "val" comes from the automatic split
    passed_over: int = 0  # how many files a listing of folders skipped because of their suffix
    overruns: int = 0  # entries that end far past the end of their file
    diagnostics: Sequence[Diagnostic] = ()  # a run logs them, and stops at an error
    listed: Sequence[str] = ()  # the splits that the data has, loaded or not
    reading: Reading = field(default_factory=Reading)
    row_count: int = 0  # the entries that were listed, of all splits
    bad_limit: BadLimit = BadLimit()
    held_groups: dict[str, str] = field(default_factory=dict)  # the split of each stated group in val or test
    trained_groups: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # by their `group_number`
    saved_lines: Callable[[], Iterator[bytes]] | None = field(default=None, repr=False)

    def __getitem__(self, split: str) -> Catalog:
        if split not in self.catalogs:
            available = ", ".join(name for name in self.listed or self.catalogs if name != split) or "none"
            raise UserError(
                f'The data has no usable "{split}" items (splits: {available}). `clipline check` shows why.'
            )
        return self.catalogs[split]

    def item_lines(self) -> Iterator[bytes]:
        """Yields the bytes of a run's `items.jsonl`."""
        return self.saved_lines() if self.saved_lines else map(json_line, item_records(self))


def item_records(splits: Splits) -> Iterator[dict[str, Any]]:
    """Yields a record for each line of `items.jsonl`."""
    for split, catalog in splits.catalogs.items():
        for item, label in enumerate(catalog.labels.tolist()):
            stored = catalog.stored(item)
            yield {
                "split": split,
                "path": catalog.path(item),
                "label": None if label == NO_LABEL else splits.classes[label],
                "first": int(catalog.firsts[item]),
                "length": int(catalog.lengths[item]),
                "fingerprint": stored.fingerprint,
                **({ORIGIN: stored.index.details[ORIGIN]} if ORIGIN in stored.index.details else {}),
                **({} if (frame := marked_frame(catalog, item)) is None else {MARKED_FRAME: frame}),
                **({"values": values_digest(catalog.columns, item)} if catalog.columns else {}),
                **({"streams": _stream_records(catalog, item)} if catalog.streams else {}),
            }


def _stream_records(catalog: Catalog, item: int) -> dict[str, dict[str, Any]]:
    return {
        name: {"path": stream.part.entry.path, "fingerprint": stream.part.stored.fingerprint, "offset": stream.offset}
        for name, stream in streams_of(catalog, item).items()
    }


def values_digest(columns: Mapping[str, Column], item: int) -> str:
    """Hashes the item's tags, numbers and texts, which may be long."""
    digest = xxhash.xxh3_64()
    for name, column in sorted(columns.items()):
        digest.update(name.encode() + value_bytes(column[np.array([item])][0]))
    return digest.hexdigest()
