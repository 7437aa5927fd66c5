"""Timelines as tables and subtitles, in which users' names stay plain text."""

import csv
import filecmp
import html
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from pipeline.catalog.frame_runs import stretches
from pipeline.common.files import atomic, printable

log = logging.getLogger(__name__)

Cue = tuple[float, float, str]  # start, end, text


@contextmanager
def _beside_the_old(path: Path) -> Iterator[Path]:
    """As `atomic`. People correct these files by hand, so one that is there already is kept under another name."""
    with atomic(path) as partial:
        yield partial
        if path.exists() and not filecmp.cmp(path, partial, shallow=False):
            names = (path.with_name(f"{path.name}.{n}.bak") for n in count(1))
            kept = next(each for each in names if not each.exists())
            path.rename(kept)
            log.info(f"The earlier {path} is now {kept.name}.")


@contextmanager
def table(path: Path, header: Sequence[str]) -> Iterator[Any]:
    """A CSV writer, whose file appears only once it is whole."""
    with _beside_the_old(path) as partial, open(partial, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        yield writer


def name_cell(name: str) -> str:
    """A spreadsheet would run =1+1, and shows '=1+1 as text. marks.py takes the apostrophe off again."""
    return f"'{name}" if re.match(r"\s*'*[-=+@]", name) else name


def path_cell(path: str) -> str:
    return printable(path if name_cell(path) == path else f"./{path}")


def clock_text(seconds: float) -> str:
    """62.5 is 00:01:02.500."""
    minutes, milliseconds = divmod(round(max(seconds, 0) * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def write_subtitles(path: Path, intervals: Sequence[Cue]) -> None:
    """WebVTT or SubRip, by the suffix. Some players show one subtitle at a time, so overlapping classes share one."""
    is_vtt = path.suffix.lower() == ".vtt"
    blocks = ["WEBVTT\n"] if is_vtt else []
    for number, (start, end, going) in enumerate(stretches(intervals), 1):
        text = ", ".join(name for _, _, name in going)
        times = f"{clock_text(start)} --> {clock_text(end)}"
        text = " ".join(text.split())
        if is_vtt:
            text = html.escape(text, quote=False)
        else:  # SubRip has no escapes, so an invisible character breaks up what would be markup
            times = times.replace(".", ",")
            text = re.sub(r"[<{\\]|--(?=>)", "\\g<0>\N{WORD JOINER}", text)
        blocks.append(f"{number}\n{times}\n{text}\n")
    with _beside_the_old(path) as partial:
        partial.write_text("\n".join(blocks), "utf-8")
