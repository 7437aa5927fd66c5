"""Lists without a header: a path on each line, and perhaps a label after it."""

import logging
import re
from collections.abc import Collection

from pipeline.catalog.tables import Row, read_lines
from pipeline.errors import UserError
from pipeline.stores import AnyPath

log = logging.getLogger(__name__)
GAP, END = r"[\s,;|]+", r"[\s,;|]*"
REST, SEPARATOR = "rest", "separator"  # the cells for what follows the path, and for what stands between the two


def read_headerless(path: AnyPath, encoding: str, suffixes: Collection[str]) -> list[Row]:
    """Each line's path, and the rest of it, which `labelled` makes sense of."""
    lines = read_lines(path, encoding)
    pattern = _pattern([line for _, line in lines], suffixes)
    rows: list[Row] = []
    for where, line in lines:
        if match := pattern.fullmatch(line):
            gap = line[match.end(1) : match.start(2)].strip('" ')
            rows.append(Row(where, {"path": match[1], REST: match[2] or "", SEPARATOR: gap}))
        elif (rows or re.fullmatch(rf".+\.\w+{GAP}\d+", line)) and line[0] != "#":  # or else it is a title
            raise UserError(
                f'{where}: "{line[:80]}" is not a usable file and a label. Mend it, or add a header. '
                "If there is a header, name its column of files with data.columns.path."
            )
        elif line[0] != "#" and re.search(r"[,;|\t].", line):
            log.warning(f'{where}: "{line[:80]}" is taken for a title, and not for a file and a label.')
    return rows


def _pattern(lines: list[str], suffixes: Collection[str]) -> re.Pattern[str]:
    """A path may hold any separator, so something else must show where it ends."""
    suffix = "|".join(map(re.escape, suffixes))
    forms = [
        rf'"?(.+?(?:{suffix}))"?(?:{GAP}(.*?))?{END}',  # my clips/a.mp4 wave
        rf'"?(.+?)"?{GAP}(\d+(?:{GAP}\d+)*){END}',  # my clips/a 3
        rf'"?(\d+)(?:\.0+)?"?\s*[,;|\t]\s*(.+?){END}',  # 34870;Drumming Fingers
        rf'"?([^\s,;|"]+)"?(){END}',  # clips/a
    ]
    patterns = [re.compile(form, re.IGNORECASE) for form in forms]
    return next((pattern for pattern in patterns if any(map(pattern.fullmatch, lines))), patterns[0])


def labelled(row: Row, *, several: bool) -> Row:
    """`several` allows more than one thing after the path."""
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
        raise UserError(
            f'{where}: "{label}" after the path could be several things, such as a frame count or a second label. '
            "Add a header that names every column (path, label, ...), or keep only those two. "
            "If they are all labels, add task=multilabel. If the paths are folders of frames, use data=frames."
        )
    return label
