"""`data=list`: a table with a header, or lines of `path label`."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from pipeline.catalog.folders import FileFinder
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.catalog.tables import Row, annotation_files, read_lines, read_table
from pipeline.errors import UserError
from pipeline.records import Entry

TIME_NAMES = ["{}", "{}time", "time{}", "{}timestamp", "{}sec", "{}seconds", "{}s", "t{}", "clip{}", "segment{}"]
COLUMNS = {
    "path": ["path", "filepath", "videopath", "file", "filename", "videofile", "video", "videoname", "clip", "videoid"],
    "label": ["label", "labels", "class", "classname", "category", "action", "target", "classid"],
    "split": ["split", "subset", "set", "partition"],
    "group": ["group", "groupid"],
    "start": [*(form.format("start") for form in TIME_NAMES), "begin", "begintime", "from", "onset"],
    "end": [*(form.format(word) for word in ("end", "stop") for form in TIME_NAMES), "to"],
    "duration": ["duration", "durations", "durationsec", "durationseconds"],
}
GAP = r"[\s,;|]+"


def read_lists(annotations: Path, root: Path, suffixes: Collection[str], encoding: str) -> list[Entry]:
    """One file, or a folder of files whose names give their split, such as train.csv and val.csv."""
    files = {path: split_in_name(path.stem) for path in annotation_files(annotations, (".csv", ".tsv", ".txt"))}
    if annotations.is_dir() and len(files) != 1:
        files = {path: split for path, split in files.items() if split}
        if not files or len(set(files.values())) < len(files):
            raise UserError(f"{annotations} must hold one list a split, such as train.csv and val.csv. Or name a file.")
    finder, entries = FileFinder(root, suffixes), []
    labels: dict[tuple[str, float | None, float | None], str] = {}
    spellings: dict[str, tuple[str, str]] = {}
    for path, file_split in files.items():
        rows = _rows(path, suffixes, encoding)
        has_splits = any(cells.get("split") for _, cells in rows)
        times = [cells.get(name, "") for _, cells in rows for name in ("start", "end", "duration")]
        # 1,250 may be 1.25 or 1250, until some other time in the file, such as 0,5, shows a decimal comma.
        decimal_comma = any(re.search(r",(\d{1,2}|\d{4,})$|^0,|[:.]\d+,", time) for time in times)
        for where, cells in rows:
            label = _label(cells.get("label", ""))
            first_where, first = spellings.setdefault(label.casefold(), (where, label))
            if first != label:
                raise UserError(f'{where}: the label "{label}" is "{first}" in {first_where}. Spell it one way.')
            split = file_split if len(files) > 1 else None
            if has_splits and not (split := SPLITS.get(cells["split"].lower())):
                raise UserError(f'{where}: the split is "{cells["split"]}". Write train, val or test.')
            start, end = (parse_seconds(cells.get(name, ""), where, decimal_comma) for name in ("start", "end"))
            if start is not None and end is None and (text := cells.get("duration")):
                end = start + (parse_seconds(text, where, decimal_comma) or 0)
            if end is not None and end <= (start or 0):
                raise UserError(f"{where}: the end ({end:g} s) must come after the start ({start or 0:g} s).")
            name = finder.find(_relative(cells["path"], root, where))
            if labels.setdefault((name, start, end), label) != label:
                raise UserError(f"{where}: {name} has another label above. Keep one, or add start and end columns.")
            entries.append(
                Entry(name, label or None, split, _label(cells.get("group", "")).casefold() or None, start, end)
            )
    return entries


def _rows(path: Path, suffixes: Collection[str], encoding: str) -> list[Row]:
    if table := read_table(path, encoding, COLUMNS):
        others = [name for at, name in enumerate(table.header) if name and at not in table.columns.values()]
        if "label" not in table.columns and others:
            raise UserError(f'{path} has no "label" column, only {", ".join(table.header)}. Rename the right one.')
        timing = [name for name in others if re.search(r"start|stop|begin|(?<![a-z])end|offset", name, re.IGNORECASE)]
        timing += [name for name in others if "start" in table.columns and re.search("length|dur", name, re.IGNORECASE)]
        if timing and not ("start" in table.columns and {"end", "duration"} & table.columns.keys()):
            raise UserError(f'{path}: is "{timing[0]}" a time? Call it start, end or duration if so, or drop it.')
        return table.rows

    # A path may hold any separator, so its suffix shows where it ends. Without suffixes, the label's digits do.
    lines = read_lines(path, encoding)
    pattern = re.compile(rf'"?(.+?(?:{"|".join(map(re.escape, suffixes))}))"?(?:{GAP}(.*?))?[\s,;|]*', re.IGNORECASE)
    if not any(pattern.fullmatch(line) for _, line in lines):
        pattern = re.compile(rf'"?(.+?)"?{GAP}(\d+(?:{GAP}\d+)*)[\s,;|]*')
    rows: list[Row] = []
    for where, line in lines:
        if match := pattern.fullmatch(line):
            label, spaced = match[2] or "", line[match.end(1) : match.start(2)].strip('"').strip(" ") == ""
            if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', label):
                label = quoted[1].replace('""', '"')
            elif re.search(r"[,;|\t]", label) or (spaced and " " in label):
                raise UserError(
                    f'{where}: "{label}" after the path could be several things, such as a frame count or a second '
                    "label. Add a header that names every column (path, label, ...), or keep only those two."
                )
            rows.append(Row(where, {"path": match[1], "label": label}))
        elif (rows or re.fullmatch(rf".+\.\w+{GAP}\d+", line)) and line[0] != "#":  # or else it is a title
            raise UserError(f'{where}: "{line[:80]}" is not a usable file and a label. Mend it, or add a header.')
    return rows


def _label(text: str) -> str:
    """Spreadsheets write the class 3 as 3.0, NumPy as 3.00e+00, and macOS writes é as two characters."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if re.fullmatch(r"\d\.\d+[eE]\+0\d", text) and float(text).is_integer():
        return str(int(float(text)))
    return str(int(match[1])) if (match := re.fullmatch(r"(\d{1,18})([.,]0{1,2})?", text)) else text


def _relative(text: str, root: Path, where: str) -> str:
    if not text:
        raise UserError(f"{where}: the path is empty. Fill it in, or delete the row.")
    path = posixpath.normpath(os.path.expanduser(text.replace("\\", "/")))
    if posixpath.isabs(path):
        ways = [os.path.relpath(path, root), os.path.relpath(os.path.realpath(path), root.resolve())]
        path = next((way for way in ways if not way.startswith("../")), ways[0])
    if re.match(r"\.\./|[A-Za-z]:/", path):
        raise UserError(f'{where}: "{text}" is not under {root}. Paths are relative to data.root.')
    return path


def parse_seconds(text: str, where: str, decimal_comma: bool = False) -> float | None:
    """62.5 from "62.5", "62,5", "62.5 s", "1:02.5" or "00:01:02,500". None from an empty cell."""
    if not (value := re.sub(r"(?<=\d)([\s'](?=\d{3}\b)|\s*s$)|^'", "", text)):
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", value) and not decimal_comma:
        raise UserError(f'{where}: "{text}" could have a decimal comma or a thousands comma. Write it with a point.')
    if "," in value and "." in value:  # 1,234.5 or 1.234,5
        value = value.replace(min(",.", key=value.index), "")
    if not re.fullmatch(r"(\d{1,4}:){0,2}(\d{1,12}([.,]\d*)?|[.,]\d+)([eE][+-]?\d\d?)?", value):
        raise UserError(f'{where}: "{text}" is not a time. Write seconds (62.5) or HH:MM:SS (00:01:02.5).')
    return sum(float(part) * 60**place for place, part in enumerate(value.replace(",", ".").split(":")[::-1]))
