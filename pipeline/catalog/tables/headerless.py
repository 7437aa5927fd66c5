"""Lists without a header: a path on each line, and perhaps a label after or before it."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator

from pipeline.catalog.reading import reading
from pipeline.catalog.tables.base import OWN_ROWS, Exists, Row
from pipeline.catalog.tables.evidence import sample
from pipeline.catalog.tables.files import read_lines
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import suffix_of

log = logging.getLogger(__name__)
GAP, END = r"[\s,;|]+", r"[\s,;|]*"
REST, SEPARATOR = "rest", "separator"  # the cells for what stands beside the path, and for what is between the two
NO_HEADER = "If there is a header, name its column of files with data.columns.path."
# Only the files can show that a list has one of these forms.
UNUSUAL_FORMS = [
    rf'"?(?P<path>[^\s,;|"]+)"?{GAP}(?P<rest>.+?){END}',  # clips/a wave
    rf'(?P<rest>".*?"|[^,;|\t]+?)\s*[,;|\t]\s*"?(?P<path>.+?)"?{END}',  # high five,my clips/a.mp4
    rf'(?P<rest>".*?"|\S+)\s+"?(?P<path>.+?)"?{END}',  # wave my clips/a.mp4
    rf'(?P<rest>.+?){GAP}"?(?P<path>[^\s,;|"]+)"?{END}',  # run,jump,clips/a.mp4
]


def read_headerless(path: AnyPath, encoding: str, suffixes: Collection[str], exists: Exists) -> list[Row]:
    """Splits each line into its path and the rest, which `labelled` makes sense of."""
    lines = read_lines(path, encoding)
    pattern = _pattern([line for _, line in lines], suffixes, exists)
    rows: list[Row] = []
    titles = []
    for where, line in lines:
        if match := pattern.fullmatch(line):
            gap = line[match.end(1) : match.start(2)].strip('" ')
            rows.append(Row(where, {"path": match["path"], REST: match["rest"] or "", SEPARATOR: gap}))
        elif (rows or re.fullmatch(rf".+\.\w+{GAP}\d+", line)) and line[0] != "#":  # or else it is a title
            raise UserError(
                f'{where}: "{line[:80]}" is not a usable file and a label. Mend it, or add a header. {NO_HEADER}'
            )
        else:
            reading().leave_out("", "a comment" if line[0] == "#" else "a title", where)
            titles += [(where, line)] if line[0] != "#" and re.search(r"[,;|\t].", line) else []
    if titles and not rows:
        log.warning(f"{path}: no line is a file and a label, and no header names a path.")
        return []
    for where, line in titles:
        log.warning(f'{where}: "{line[:80]}" is taken for a title, and not for a file and a label.')
    return rows


def _pattern(lines: list[str], suffixes: Collection[str], exists: Exists) -> re.Pattern[str]:
    """Chooses the form of the lines. A path may hold any separator, so something else must show where it ends."""
    suffix = "|".join(map(re.escape, suffixes))
    forms = [
        rf'"?(?P<path>.+?(?:{suffix}))"?(?:{GAP}(?P<rest>.*?))?{END}',  # my clips/a.mp4 wave
        rf'"?(?P<path>.+?)"?{GAP}(?P<rest>\d+(?:{GAP}\d+)*){END}',  # my clips/a 3
        rf'"?(?P<path>\d+)(?:\.0+)?"?\s*[,;|\t]\s*(?P<rest>.+?){END}',  # 34870;Drumming Fingers
        rf'"?(?P<path>[^\s,;|"]+)"?(?P<rest>){END}',  # clips/a
    ]
    patterns = [re.compile(form, re.IGNORECASE) for form in forms]
    usual = next((pattern for pattern in patterns if any(map(pattern.fullmatch, lines))), patterns[0])

    def files(pattern: re.Pattern[str], lines: Iterable[str]) -> Iterator[str]:
        return (match["path"] for match in map(pattern.fullmatch, lines) if match and exists(match["path"]))

    if any(files(usual, lines)):
        return usual
    # In "0 9.mp4", both may name a file. The path is the one that names more of them, or else has the suffix.
    some = sample(lines)
    evidence = {}
    for pattern in map(re.compile, UNUSUAL_FORMS):
        paths = list(files(pattern, some))
        if len(paths) > len(some) / 2:
            evidence[pattern] = len(set(paths)), sum(suffix_of(name) in suffixes for name in paths)
    return max(evidence, key=evidence.__getitem__, default=usual)


def labelled(row: Row, *, several: bool) -> Row:
    """Turns what stands beside a row's path into its label. `several` allows more than one thing there."""
    if REST not in row.cells:
        return row
    label = _label(row.cells[REST], row.cells[SEPARATOR], row.where, several)
    return Row(row.where, {"path": row.cells["path"], "label": label})


def _label(label: str, gap: str, where: str, several: bool) -> str:
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', label):
        return quoted[1].replace('""', '"')
    if re.fullmatch(r"-?\d+,\d+", label) and gap in (";", "\t") and not several:  # a decimal comma
        return label
    if several:
        cells = re.sub(r'"\s*[,;|\t ]\s*"', ";", label).strip('"') if label.startswith('"') else label
        return cells if gap or re.search(r"[,;|\[]", cells) else cells.replace(" ", ";")
    if re.search(r"[,;|\t]", label) or (not gap and " " in label):
        are_words_or_whole = not re.search(r"\d\.\d", label)
        others = "If they are all labels, add task=multilabel. If the paths are folders of frames, use data=frames. "
        raise UserError(
            f'{where}: "{label[:80]}" beside the path could be several things, such as a frame count, a box or a '
            "second label. Add a header that names every column (path, label, start, ...), or keep only a label. "
            f"{others if are_words_or_whole else ''}{OWN_ROWS}"
        )
    return label
