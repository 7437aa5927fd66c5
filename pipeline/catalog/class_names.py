"""Gets class names from `data.classes` or from the labels, and refuses labels that are not classes."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pipeline.catalog.tables.cells import NO_NUMBER, clean_name, is_number
from pipeline.catalog.tables.evidence import AS_CLASSES, refuse_records
from pipeline.catalog.tables.files import read_lines
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

log = logging.getLogger(__name__)
CLASS_NUMBER = re.compile(r"0|[1-9][0-9]{0,4}")  # larger whole numbers are names
LIST = re.compile(r"""[\[({]\s*(['"].*['"],?|[\d.\s,]*)\s*[\])}]|\[[^\[\]]*,[^\[\]]*\]""", re.DOTALL)


class ClassFile(NamedTuple):
    """This is the file `data.classes`. Its lines count from 0, unless all carry a number, as in "1 Archery"."""

    path: AnyPath
    names: dict[str, str]  # by number

    @classmethod
    def read(cls, path: AnyPath, encoding: str) -> "ClassFile":
        if not path.is_file():
            raise UserError(f"data.classes: {path} is not a file. It should hold the class names, one a line.")
        lines = [line.rstrip(",;\t") for _, line in read_lines(path, encoding)]
        matches = [re.fullmatch(r"(\d{1,9})(?:[,;:]\s*(?=\D)|\s+)(.+)", line) for line in lines]
        if lines and not matches[0] and re.fullmatch(r"(class.?)?(id|index|number)\W+\w+", lines[0], re.IGNORECASE):
            lines, matches = lines[1:], matches[1:]  # a header
        numbered = sorted((int(match[1]), match[2]) for match in matches if match)
        numbers = [number for number, _ in numbered]
        if numbers not in (list(range(len(lines))), list(range(1, len(lines) + 1))):
            numbered = list(enumerate(lines))
        names = {str(number): clean_name(re.sub(r'^"(.*)"$', r"\1", name)) for number, name in numbered}
        if not names:
            raise UserError(f"data.classes: {path} is empty. It should hold the class names, one a line.")
        name, count = Counter(name.casefold() for name in names.values()).most_common(1)[0]
        if count > 1:
            raise UserError(f'data.classes: {path} has "{name}" {count} times. Give each class a name of its own.')
        return cls(path, names)

    def rename(self, labels: Collection[str]) -> dict[str, str]:
        """Maps each label to its class. Labels are names in any letter case, or else numbers."""
        by_name = {name.casefold(): name for name in self.names.values()}
        known = by_name if all(label.casefold() in by_name for label in labels) else by_name | self.names
        renamed = {}
        for label in sorted(labels):
            if (name := known.get(clean_name(label).casefold())) is None:
                numbers = list(self.names)
                first = numbers[0]
                raise UserError(
                    f'The label "{label}" is not in {self.path}, whose classes have the numbers {first} to '
                    f'{numbers[-1]}. Add it there. If labels count from 1, number the lines: "1 {self.names[first]}".'
                )
            renamed[label] = name
        return renamed


def numbered_classes(labels: Collection[str]) -> list[str]:
    """Returns the class names in the order of their numbers.

    Labels such as 0, 1 and 341 are class numbers already. Any others are numbered in sorted order.
    """
    if all(CLASS_NUMBER.fullmatch(label) for label in labels):
        return [str(number) for number in range(max(map(int, labels), default=-1) + 1)]
    return sorted(labels)


def check_spelling(labels: Sequence[tuple[str, str]]) -> None:
    """Refuses (place, label) pairs that differ only in spelling. "Wave" beside "wave" would be two classes."""
    spellings: dict[str, tuple[str, str]] = {}
    for where, label in labels:
        first_where, first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold(), (where, label))
        if first != label:
            raise UserError(f'{where}: the label "{label}" is "{first}" in {first_where}. Spell it one way.')


def check_are_classes(labels: Sequence[tuple[str, str]], column: str) -> None:
    """Refuses labels that look like decimals, lists or captions, which need another task or `data.keep`."""
    refuse_records(labels, column)
    places = {label: where for where, label in reversed(labels) if label}
    distinct = list(dict.fromkeys(label for _, label in labels if label))
    if label := _decimal(distinct):
        problem = f"a number. To predict it, add task=regression data.target={column}"
    elif label := _list(distinct):
        problem = "several labels. To predict them all, add task=multilabel"
    elif label := _caption(distinct, len(labels)):
        problem = f"a caption. To carry it into the batch as text, add data.keep=[{column}]"
    else:
        if len(distinct) > max(20, len(labels) / 2) and all(map(is_number, distinct)):  # they may be class numbers
            log.warning(
                f"The {len(labels):,} labels are {len(distinct):,} different whole numbers, each taken for a class. "
                f"If they are amounts, add task=regression data.target={column}."
            )
        return
    raise UserError(f'{places[label]}: "{label[:80]}" looks like {problem}. {AS_CLASSES}')


def _decimal(labels: list[str]) -> str | None:
    filled = [label for label in labels if label.lower() not in NO_NUMBER]
    numbers = [label for label in filled if is_number(label)]
    if len(numbers) <= 0.8 * len(filled):
        return None
    return next((label for label in numbers if re.search(r"[.,]\d*[1-9]|[eE]-", label)), None)


def _list(labels: list[str]) -> str | None:
    """Finds a label that lists several. "tench, Tinca tinca" does not: its parts turn up in no other label."""
    parts = {label: {part.strip() for part in re.split("[,;|]", label)} - {""} for label in labels}
    uses = Counter(part for label_parts in parts.values() for part in label_parts)
    for label, label_parts in parts.items():
        if LIST.fullmatch(label) or re.fullmatch(r"\d+([ ,;|]+\d+)+", label):
            return label
        if len(label_parts) > 1 and all(len(part.split()) <= 3 for part in label_parts):
            recur = all(uses[part] > 1 for part in label_parts) or any(part in parts for part in label_parts)
            if recur or re.fullmatch(r"[^\d,]+[;|][^\d,]+", label):
                return label
    return None


def _caption(labels: list[str], row_count: int) -> str | None:
    """Finds a caption, if labels are sentences, or long and hardly repeat. "Moving something up" is a class."""
    long = [label for label in labels if len(label.split()) >= 4 and "something" not in label.lower()]
    long = [label for label in long if not label.istitle()]  # "Sliding Two Fingers Down" is a name
    sentences = [label for label in long if re.search(r"^(an?|the) |[.!]$", label, re.IGNORECASE)]
    if len(sentences) > len(labels) / 2 or len(long) > max(2, 0.7 * row_count):
        return long[0]
    return None
