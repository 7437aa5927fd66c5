"""Timelines as tables and subtitles, in which users' names stay plain text."""

import html
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.common.spreadsheets import atomic_with_backup, table_or_screen
from pipeline.domains.timelines.frame_runs import stretches

Cue = tuple[float, float, str]  # start, end, text


@contextmanager
def table(path: Path, header: Sequence[str]) -> Iterator[Any]:
    with table_or_screen(path) as writer:
        writer.writerow(header)
        yield writer


def clock_text(seconds: float) -> str:
    """Formats seconds as a clock time: 62.5 becomes 00:01:02.500."""
    minutes, milliseconds = divmod(round(max(seconds, 0) * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def write_subtitles(path: Path, intervals: Sequence[Cue]) -> None:
    """Writes WebVTT or SubRip, by the suffix. Overlapping classes share a subtitle, as some players show only one."""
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
    with atomic_with_backup(path) as partial:
        partial.write_text("\n".join(blocks), "utf-8")
