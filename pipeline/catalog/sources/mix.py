"""`data=mix`: several sources as one. Each keeps its own root, reader and split, and classes are matched by name."""

import os
from bisect import bisect_right
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from pipeline.catalog.class_names import numbered_classes
from pipeline.catalog.kept import kept_column
from pipeline.catalog.known import Footage, spans_in
from pipeline.catalog.leaks import YIELDS_TO
from pipeline.catalog.reading import Reading, knowing, stop_unless_begun
from pipeline.catalog.saved.file import send_by_place
from pipeline.catalog.sources.base import Source, Splits, with_known
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.splits import BadLimit
from pipeline.catalog.streams.names import other_streams, stream_names
from pipeline.common import arrow
from pipeline.errors import UserError
from pipeline.records import ITEM_NUMBERS, Catalog, Column, Reader, StoredIndex, Stream, describe_layout
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.locations import Location
from pipeline.storage.members import is_archive

# The keys of a mix that hold for all its sources.
OF_SPLITS = ("allow_leaks", "group_parts", "group_copies", "copies")
LIMITS = (*OF_SPLITS, "max_bad_fraction", "padded_tars", "keep_types", "frames_from")
TO_ALL = (*LIMITS, "labels", "keep", "stream_readers", "save_catalog_from", "known_items")


class Mix(Videos):
    """Several datasets at once, each with its own root, reader and split. Classes are matched by name."""

    root_kind: ClassVar[type[Videos]] = Videos  # what each of `roots` is

    # Folders of videos, with class folders or a `metadata.csv` in each. They all get the other `data` keys. Each is
    # known by the name of its folder or archive, so keep that name when you move it.
    roots: list[Location] = []
    sources: dict[str, Source] = {}  # datasets of any kind by name, each with its own keys, in place of `roots`
    # Each dataset's share of the clips. Null shuffles the datasets together as one. Every batch has the shares to
    # within about one clip. With buckets or blocks the datasets take turns giving a whole batch, so one with smaller
    # batches gets more steps. With items' weights, or equal classes in buckets or blocks, each dataset keeps its share
    # of a pass and divides it among its items. One whose items all weigh 0 is left out.
    weights: list[PositiveFloat] | None = None

    # Whether a class that is only a number is the same class in every dataset. Otherwise such classes need names.
    same_numbers: bool = False

    def members(self) -> dict[str, Source]:
        if bool(self.roots) == bool(self.sources) or self.root or self.annotations:
            raise UserError("data=mix takes data.roots=[a,b], or a YAML file of sources, and no root or annotations.")
        names = [root.stem if is_archive(root.name) else root.name for root in self.roots]
        if len(set(names)) < len(names):
            names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
        shared: dict[str, Any] = {key: getattr(self, key) for key in self.root_kind.model_fields}
        unused = [key for key, default in self.root_kind() if key not in TO_ALL and shared[key] != default]
        if self.sources and unused:
            raise UserError(f"data.{unused[0]} does not reach a mix's sources. Set data.sources.NAME.{unused[0]}.")
        members = self.sources or {
            name: self.root_kind.model_validate(shared | {"root": root}) for name, root in zip(names, self.roots)
        }
        if self.weights and len(self.weights) != len(members):
            raise UserError(f"data.weights has {len(self.weights)} numbers for {len(members)} datasets. Give one each.")
        limits = {key: shared[key] for key in LIMITS if shared[key] != Videos.model_fields[key].default}
        return {
            name: member.model_copy(update=limits).read_as(self.labels, self.keep, self.stream_readers)
            for name, member in members.items()
        }

    def reader(self) -> Reader:
        return self.readers()[0]

    def readers(self) -> list[Reader]:
        return [member.reader() for member in self.members().values()]

    def typical_member(self) -> Source:
        return next(iter(self.members().values())) if self.sources else self

    def folder(self) -> AnyPath:
        raise UserError("This command takes one dataset. Run it on each of the mix's, without data=mix.")

    def fixed(self) -> dict[str, Any]:
        member_keys = {
            f"sources.{name}.{key}": value
            for name, member in self.members().items()
            for key, value in member.fixed().items()
        }
        return {**member_keys, "weights": self.weights}

    def shares(self) -> list[float] | None:
        return self.weights

    def read_paths(self) -> list[AnyPath] | None:
        of_members = [member.read_paths() for member in self.members().values()]
        return [path for paths in of_members for path in paths or ()] if all(of_members) else None

    def load_afresh(self, splits: Collection[str], classes: list[str] | None, strict: bool) -> Splits:
        # The members save no catalogs, because the mix's saved catalog includes them.
        members = {
            name: with_known(member.model_copy(update={"save_catalog_from": None}), self.known_items.within(name))
            for name, member in self.members().items()
        }
        # A first look finds the classes, and the items that no other dataset may have a copy of.
        scored = [split for split in ("val", "test") if any(split in YIELDS_TO.get(wanted, ()) for wanted in splits)]
        first_look = {name: member.load(scored, classes=classes, strict=False) for name, member in members.items()}
        if not classes:
            with knowing(self.known_items):
                classes = _all_classes({name: dataset.classes for name, dataset in first_look.items()})
                self._require_named_classes(members, first_look)
        loaded = {}
        for name, member in members.items():
            held_out = {split: _footage(first_look, name, split) for split in scored}
            others = [look.held_groups for other, look in first_look.items() if other != name]
            known = replace(member.known_items, held_out=held_out, held_groups=dict(ChainMap(*others)))
            loaded[name] = with_known(member, known).load(splits, classes=classes, strict=strict)
        catalogs: dict[str, Catalog] = {}
        for split in splits:
            parts = {name: dataset.catalogs[split] for name, dataset in loaded.items() if split in dataset.catalogs}
            empty = members.keys() - parts.keys()
            if split == "train" and strict and empty:
                raise UserError(f'The dataset "{min(empty)}" has no usable training items. Take it out of the mix.')
            if parts:
                catalogs[split] = join(parts, classes)
        datasets = loaded.values()
        reading = Reading()
        excluded = []
        for name, dataset in loaded.items():
            left_out = [row._replace(path=row.path and f"{name}/{row.path}") for row in dataset.reading.left_out]
            reading.add(replace(dataset.reading, left_out=left_out))
            excluded += [(entry._replace(path=f"{name}/{entry.path}"), why) for entry, why in dataset.excluded]
        return Splits(
            catalogs,
            classes,
            excluded,
            has_own_val=all(dataset.has_own_val for dataset in datasets),
            passed_over=sum(dataset.passed_over for dataset in datasets),
            overruns=sum(dataset.overruns for dataset in datasets),
            diagnostics=[diagnostic for dataset in datasets for diagnostic in dataset.diagnostics],
            listed=list(dict.fromkeys(split for dataset in datasets for split in dataset.listed)),
            reading=reading,
            row_count=sum(dataset.row_count for dataset in datasets),
            trained_groups=np.unique(np.concatenate([dataset.trained_groups for dataset in datasets])),
            bad_limit=BadLimit(
                max(dataset.bad_limit.most for dataset in datasets),
                {split: min(dataset.bad_limit.unusable.get(split, 0) for dataset in datasets) for split in splits},
            ),
        )

    def _require_named_classes(self, members: Mapping[str, Source], loaded: Mapping[str, Splits]) -> None:
        numbered = [
            name
            for name, dataset in loaded.items()
            if dataset.classes and all(map(str.isdecimal, dataset.classes)) and not members[name].classes
        ]
        if len(numbered) > 1 and not self.same_numbers:
            stop_unless_begun(
                f'The classes of "{numbered[0]}" and "{numbered[1]}" are only numbers, which may mean other things in '
                "each. Name them, with a `classes` file for each dataset. If they do agree, add data.same_numbers=true."
            )


def _footage(loaded: Mapping[str, Splits], apart_from: str, split: str) -> Footage:
    """Returns the footage that the other datasets have in this split."""
    catalogs = {
        name: dataset[split] for name, dataset in loaded.items() if name != apart_from and split in dataset.catalogs
    }
    return Footage(
        span._replace(path=f"{name}/{span.path}") for name, catalog in catalogs.items() for span in spans_in(catalog)
    )


def _all_classes(lists: Mapping[str, list[str]]) -> list[str]:
    first, *others = lists.values()
    if all(other == first for other in others):
        return first
    if unlabelled := [name for name, classes in lists.items() if not classes]:
        raise UserError(f'The dataset "{unlabelled[0]}" has no labels, and others in the mix have. Give it classes.')
    spellings: dict[str, str] = {}
    for source, classes in lists.items():
        for name in classes:
            other = spellings.setdefault(name.casefold(), name)
            if other != name:
                raise UserError(f'The class "{name}" of "{source}" is "{other}" in another dataset. Spell it one way.')
    classes = numbered_classes(set(spellings.values()))
    # A class that comes first everywhere, such as a timeline's background, stays there.
    return sorted(classes, key=lambda name: any(class_list[0] != name for class_list in lists.values()))


@dataclass(frozen=True, eq=False)
class Joined(Catalog):
    """Catalogs end to end. An item's path has its dataset's name in front."""

    members: Mapping[str, Catalog] = field(default_factory=dict)
    bounds: Sequence[int] = ()  # the first item of each member, and then the total number of items

    def owner(self, item: int) -> tuple[Catalog, int]:
        number = bisect_right(self.bounds, item) - 1
        return list(self.members.values())[number], int(item) - self.bounds[number]

    def parts(self) -> Mapping[str, range]:
        return {name: range(*bounds) for name, bounds in zip(self.members, pairwise(self.bounds))}

    def stored(self, item: int) -> StoredIndex:
        return Catalog.stored(*self.owner(item))

    def layout(self, item: int) -> np.dtype:
        return Catalog.layout(*self.owner(item))

    def times(self, item: int) -> np.ndarray:
        return Catalog.times(*self.owner(item))


send_by_place(Joined)


class JoinedColumn:
    def __init__(self, columns: list[Column], bounds: Sequence[int]) -> None:
        self.columns = columns
        self.bounds = bounds

    def __getitem__(self, items: Ints) -> np.ndarray | list[Any]:
        owners = np.searchsorted(self.bounds, items, side="right") - 1
        rows = [self.columns[owner][np.array([item - self.bounds[owner]])][0] for owner, item in zip(owners, items)]
        return rows if rows and isinstance(rows[0], str | list) else np.array(rows)


def _join_columns(name: str, columns: list[Any], bounds: Sequence[int]) -> Column:
    """Joins the datasets' columns. A column that holds more than its values does so in its own method `joined`."""
    if len(set(map(type, columns))) > 1:
        raise UserError(f'The column "{name}" holds another kind of value (numbers, text or lists) in each dataset.')
    if isinstance(columns[0], np.ndarray):
        if len({column.shape[1:] for column in columns}) > 1:
            raise UserError(f'The lists in the column "{name}" have another length in each dataset of the mix.')
        return np.concatenate(columns)
    return columns[0].joined(columns) if hasattr(columns[0], "joined") else JoinedColumn(columns, bounds)


def join(parts: Mapping[str, Catalog], classes: list[str]) -> Joined:
    first_name, first = next(iter(parts.items()))
    catalogs = list(parts.values())
    for name, catalog in parts.items():
        if catalog.columns.keys() != first.columns.keys() or "source" in catalog.columns:
            raise UserError(
                f'The datasets "{first_name}" and "{name}" must keep the same columns, and none called source.'
            )
        if difference := other_streams(stream_names(first), stream_names(catalog)):
            raise UserError(f'The datasets "{first_name}" and "{name}" must have the same streams, but {difference}.')
        if catalog.main_name != first.main_name:
            raise UserError(f'"{first_name}" and "{name}" must have the same first camera. Set each one\'s `cameras`.')
        if (catalog.reader.same_layout or first.reader.same_layout) and catalog.layout(0) != first.layout(0):
            layouts = describe_layout(first.layout(0)), describe_layout(catalog.layout(0))
            raise UserError(f'The rows of "{first_name}" are {layouts[0]}, and those of "{name}" are {layouts[1]}.')
    bounds = [0, *accumulate(map(len, catalogs))]
    columns = {key: _join_columns(key, [catalog.columns[key] for catalog in catalogs], bounds) for key in first.columns}
    columns["source"] = kept_column([name for name, catalog in parts.items() for _ in range(len(catalog))])
    paths = (os.fsencode(f"{name}/{part.path(item)}") for name, part in parts.items() for item in range(len(part)))
    table = {"paths": arrow.binary_array(paths)}
    table |= {key: arrow.concatenate([part.table[key] for part in catalogs]) for key in ITEM_NUMBERS}
    # Each item is read by its owner's reader. This one only says whether clips must be read one by one.
    reader = next((catalog.reader for catalog in catalogs if catalog.reader.by_clip), first.reader)
    wide = frozenset(name for catalog in catalogs for name in catalog.wide_columns)
    return Joined(
        first.root,
        reader,
        classes,
        arrow.table_of(table),
        arrow.table_of({"packed": arrow.binary_array([])}),  # each item's index stays with its owner
        columns=columns,
        wide_columns=wide,
        streams={
            name: _join_streams({key: catalog.streams[name] for key, catalog in parts.items()})
            for name in first.streams
        },
        main_name=first.main_name,
        members=parts,
        bounds=bounds,
    )


def _join_streams(parts: Mapping[str, Stream]) -> Stream:
    files, holds, in_step, offsets = zip(*parts.values())
    return Stream(join(dict(zip(parts, files)), []), holds[0], np.concatenate(in_step), np.concatenate(offsets))
