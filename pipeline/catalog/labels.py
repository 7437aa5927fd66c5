"""How label cells become classes and columns. A task chooses one kind, and a new kind is a subclass of `Labels`.

A source calls the methods in the order in which `Labels` has them.
"""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from pipeline.catalog.class_names import ClassFile, check_are_classes, check_spelling, numbered_classes
from pipeline.catalog.items import Item, lacks_label
from pipeline.catalog.listed import Annotations, ListedRow, segment, usable_intervals
from pipeline.catalog.reading import reading
from pipeline.catalog.tables.base import OWN_ROWS
from pipeline.catalog.tables.cells import NO_NUMBER, clean_name, is_number, parse_numbers
from pipeline.catalog.tables.columns import NO_COLUMN
from pipeline.catalog.tables.evidence import refuse_records
from pipeline.catalog.tags import TagColumn, tags_in_cells, tags_in_flags
from pipeline.errors import UserError
from pipeline.records import Catalog, Column, Entry
from pipeline.settings import Settings

log = logging.getLogger(__name__)
# Advice for a table whose column of labels is unclear.
NAME_IT = f"Name the right one with data.columns.label, or set data.columns.label={NO_COLUMN}. {OWN_ROWS}"
Listing = tuple[list[Entry], list[str] | None]  # the entries, and the classes if the dataset numbers them itself


class Labels(Settings):
    """Turns label cells into classes and columns. The base class gives no labels, and a task chooses a subclass."""

    # What each item has as its label.
    kind: ClassVar[Literal["none", "one class", "many classes", "number", "other"]] = "other"
    several_in_a_list: ClassVar[bool] = True  # whether a list without a header may have several labels after the path
    rows_are_marks: ClassVar[bool] = False  # whether items are whole files, in which the rows mark times
    # The names from `columns` that a field may ask for, though the table does not have them.
    made_columns: ClassVar[tuple[str, ...]] = ()
    optional_keys: ClassVar[tuple[str, ...]] = ()  # other columns to read, if a table or a NAME.json has them

    trained: bool = False  # whether to accept the labels as classes even if they look like numbers or captions

    def label_column(self, named: str | None, target: str | None) -> str | None:
        """Returns the column to read, given `data.columns.label` and `data.target`. None lets Clipline guess it."""
        if target is not None:
            raise UserError(
                f"data.target={target} names a number to predict, which needs task=regression. "
                f"For a column of classes, write data.columns.label={target}."
            )
        return named

    def entries(self, annotations: Annotations) -> Listing:
        """Turns the rows of annotation files into entries. Rows may be merged, and files may be added."""
        return [segment(row) for row in usable_intervals(annotations).rows], None

    def adopt(self, listing: Listing, class_file: ClassFile | None) -> tuple[list[Entry], list[str]]:
        """Returns the final entries and classes, for any source.

        Entries from folders and public datasets skip `entries`, and arrive with an `Entry.label`.
        """
        return [entry._replace(label=None) for entry in listing[0]], []

    def lacks(self, entry: Entry) -> str | None:
        """Returns why the entry cannot be trained on, or None.

        Such an entry is left out, unless it is in the test split or every entry lacks something.
        """
        return None

    def cut(self, items: list[Item]) -> list[Item]:
        """Returns the final items. It is called once the files' lengths are known, before the automatic split."""
        return items

    def strata(self, entries: Sequence[Entry]) -> list[str | None]:
        """Returns each entry's stratum, such as its class. The automatic split takes the same share of each."""
        return [entry.label for entry in entries]

    def columns(self, items: Sequence[Item], classes: list[str]) -> dict[str, Column]:
        """Makes the columns of a split's catalog from its indexed items."""
        return {}

    def describe(self, catalogs: Mapping[str, Catalog]) -> str:
        """Returns what `clipline check` prints about these splits' labels, besides the counts."""
        return ""


class NoLabels(Labels):
    """Ignores any labels. Use it for a task that learns without labels, or from a field."""

    kind = "none"

    def label_column(self, named: str | None, target: str | None) -> str | None:
        return NO_COLUMN


class OneClass(Labels):
    """One class for each item. Its name is in `Entry.label`, and its number is in `Catalog.labels`."""

    kind = "one class"
    several_in_a_list = False

    def entries(self, annotations: Annotations) -> Listing:
        if annotations.unclaimed:
            raise UserError(f"{annotations.unclaimed} {NAME_IT}")
        annotations = usable_intervals(annotations, one_label=True)
        labels = [(where, clean_name(text)) for where, text in annotations.cells()]
        if not annotations.class_file:
            if not reading().has_classes:
                check_are_classes(labels, annotations.label_column or "label")
            check_spelling(labels)
        other_fix = ", or add task=multilabel. For a label on each frame, use experiment=timeline"
        _check_repeats(annotations.rows, [label.casefold() for _, label in labels], other_fix)
        return [segment(row)._replace(label=label or None) for row, (_, label) in zip(annotations.rows, labels)], None

    def adopt(self, listing: Listing, class_file: ClassFile | None) -> tuple[list[Entry], list[str]]:
        entries, own_classes = listing
        labels = {entry.label for entry in entries if entry.label is not None}
        if not class_file:
            return entries, own_classes or numbered_classes(labels)
        names = class_file.rename(labels)
        entries = [entry._replace(label=entry.label and names[entry.label]) for entry in entries]
        return entries, list(class_file.names.values())

    def lacks(self, entry: Entry) -> str | None:
        return lacks_label(entry)


class ManyClasses(Labels):
    """Any number of classes for each item, as the column "labels"."""

    kind = "many classes"

    def entries(self, annotations: Annotations) -> Listing:
        annotations = usable_intervals(annotations)
        rows = annotations.rows
        class_file = annotations.class_file
        classes = None
        if annotations.unclaimed:
            tags, classes = tags_in_flags([(row.where, row.others) for row in rows])
            if not classes:
                raise UserError(f"{annotations.unclaimed} {NAME_IT}")
            log.info(f"The classes are the {len(classes)} columns of 0 and 1: {', '.join(classes)[:200]}.")
            classes = numbered_classes(classes)
        else:
            tags = tags_in_cells(annotations.cells(), class_file.names.values() if class_file else ())
        if not class_file and not reading().has_classes:
            refuse_records(annotations.cells(), annotations.label_column)
        if not class_file:
            check_spelling([(row.where, tag) for row, row_tags in zip(rows, tags) for tag in row_tags])
        merged: dict[tuple, tuple[ListedRow, set[str]]] = {}
        for row, row_tags in zip(rows, tags):
            first, item_tags = merged.setdefault(row.span, (row, set()))
            if repr(first.entry) != repr(row.entry):  # compares the text, because NaN differs from NaN in the entries
                raise UserError(
                    f"{row.where}: {row.entry.path} has another split, group or kept value in {first.where}. "
                    "The rows of one item may differ only in their labels."
                )
            item_tags.update(row_tags)
        return [_with_values(segment(row), labels=sorted(item_tags)) for row, item_tags in merged.values()], classes

    def adopt(self, listing: Listing, class_file: ClassFile | None) -> tuple[list[Entry], list[str]]:
        entries, own_classes = listing
        entries = [entry if entry.label is None else _with_values(entry, labels=[entry.label]) for entry in entries]
        labels = {tag for entry in entries for tag in _tags(entry)}
        if not class_file:
            return entries, own_classes or numbered_classes(labels)
        names = class_file.rename(labels)
        entries = [
            _with_values(entry, labels=[names[tag] for tag in _tags(entry)]) if _tags(entry) else entry
            for entry in entries
        ]
        return entries, list(class_file.names.values())

    def lacks(self, entry: Entry) -> str | None:
        return None if "labels" in entry.values else "no label (it is outside the class folders)"

    def strata(self, entries: Sequence[Entry]) -> list[str | None]:
        """Takes each entry's rarest class, so that rare classes reach validation too."""
        counts = Counter(tag for entry in entries for tag in _tags(entry))
        return [min(_tags(entry), key=lambda tag: (counts[tag], tag), default=None) for entry in entries]

    def columns(self, items: Sequence[Item], classes: list[str]) -> dict[str, Column]:
        numbers = {name: number for number, name in enumerate(classes)}
        for item in items:
            if unknown := next((tag for tag in _tags(item.entry) if tag not in numbers), None):
                raise item.unknown_class(unknown, classes)
        rows = [[numbers[tag] for tag in _tags(item.entry)] for item in items]
        return {"labels": TagColumn(rows, len(classes))} if classes else {}


class Number(Labels):
    """One number for each item, as the column "targets"."""

    kind = "number"
    several_in_a_list = False

    def label_column(self, named: str | None, target: str | None) -> str | None:
        return target or named

    def entries(self, annotations: Annotations) -> Listing:
        fix = "Name the column of numbers with data.target."
        if annotations.unclaimed:
            raise UserError(f"{annotations.unclaimed} {fix}")
        filled = [(where, text) for where, text in annotations.cells() if text.lower() not in NO_NUMBER]
        if not filled and not annotations.label_column:
            return super().entries(annotations)
        only_tests = all(row.entry.split == "test" for row in annotations.rows)
        if not only_tests and not any(is_number(text) for _, text in filled):
            where, text = (filled or annotations.cells())[0]
            raise UserError(f'{where}: "{text[:80]}" is not a number, and nor is any other cell of its column. {fix}')
        annotations = usable_intervals(annotations)
        numbers = parse_numbers(annotations.cells())
        _check_repeats(annotations.rows, list(map(repr, numbers)), "")
        return [_with_values(segment(row), targets=number) for row, number in zip(annotations.rows, numbers)], None

    def lacks(self, entry: Entry) -> str | None:
        return "no number (its cell is empty)" if math.isnan(entry.values.get("targets", math.nan)) else None

    def columns(self, items: Sequence[Item], classes: list[str]) -> dict[str, Column]:
        if "targets" not in items[0].entry.values:
            return {}
        return {"targets": np.array([item.entry.values["targets"] for item in items], np.float64)}


def _check_repeats(rows: Sequence[ListedRow], labels: Sequence[str], other_fix: str) -> None:
    seen: dict[tuple, str] = {}
    for row, label in zip(rows, labels):
        if seen.setdefault(row.span, label) != label:
            fix = f"Keep one, or add start and end columns{other_fix}."
            raise UserError(f"{row.where}: {row.entry.path} has another label above. {fix}")


def _tags(entry: Entry) -> list[str]:
    return list(entry.values.get("labels", ()))


def _with_values(entry: Entry, **values: Any) -> Entry:
    return entry._replace(label=None, values={**entry.values, **values})
