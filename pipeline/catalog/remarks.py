"""What a user should know about a dataset before a run: files that were passed over, and ends past a file's end."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.catalog.indexes import Verdict
from pipeline.catalog.splitting import SPLITS
from pipeline.clock import overrun
from pipeline.errors import UserError
from pipeline.files import printable
from pipeline.records import Entry

log = logging.getLogger(__name__)
NOT_DATA = {"", ".csv", ".tsv", ".txt", ".md", ".json", ".jsonl", ".xml", ".yaml", ".srt", ".log", ".py", ".sh", ".pdf"}
NOT_DATA |= {".cls"}  # WebDataset's labels
OTHER_DATA = "another data=, such as data=images, data=frames or experiment=descriptors"
NEARLY_ALL = 0.8


class Remark(NamedTuple):
    level: int  # one of logging's
    text: str


def announce(remarks: Sequence[Remark]) -> None:
    for level, text in remarks:
        if level >= logging.ERROR:
            raise UserError(text)
        log.log(level, text)


def about_passed_over(paths: Sequence[str], entries: Sequence[Entry]) -> list[Remark]:
    """A warning if they look like data or fill a whole class folder. Otherwise only `clipline check` shows it."""
    if not paths:
        return []
    suffixes = [os.path.splitext(path)[1].lower() for path in paths]
    data = [path for path, suffix in zip(paths, suffixes) if suffix not in NOT_DATA]
    kinds = ", ".join(f"{count:,} {suffix or 'without one'}" for suffix, count in Counter(suffixes).most_common(5))
    text = f"{len(paths):,} files are passed over for their suffix ({kinds}), such as {(data or paths)[0]}."
    vanished = sorted(set(map(_class_folder, paths)) - {"", *(_class_folder(entry.path) for entry in entries)})
    if vanished:
        text += f" That leaves nothing in {len(vanished):,} folders: {', '.join(vanished[:5])}."
    if not (data or vanished):
        return [Remark(logging.DEBUG, printable(text))]
    return [Remark(logging.WARNING, printable(f"{text} If they are data, convert them, or choose {OTHER_DATA}."))]


def _class_folder(path: str) -> str:
    folders = path.split("/", 2)[:-1]
    return "/".join(folders if folders and folders[0].lower() in SPLITS else folders[:1])


def about_overruns(entries: Sequence[Entry], verdicts: dict[str, Verdict], unit: str) -> tuple[int, list[Remark]]:
    """How many entries end far past their file's end. If nearly all reach twice as far, the unit must be wrong."""
    ends, gross, overrunning = 0, 0, []
    for entry in entries:
        if entry.end is None or isinstance(verdict := verdicts[entry.path], str):
            continue
        ends += 1
        index = verdict.index
        if entry.in_frames:
            size, end, excess = float(index.length), f"frame {entry.end:.0f}", max(entry.end - index.length - 1, 0)
        else:
            size, end, excess = index.length / (index.rate or 1), f"{entry.end:g} s", overrun(entry, index)
        if excess:
            gross += excess > size
            overrunning.append((entry.path, end, f"{size:.0f} frames" if entry.in_frames else f"{size:.4g} s"))
    if not overrunning:
        return 0, []
    path, end, length = overrunning[0]
    text = (
        f"{len(overrunning):,} of {ends:,} segments end far past the end of their file, such as one at {end} in "
        f"{path}, which has {length}. Times are read as {unit}: set data.time_unit to seconds, milliseconds or "
        "frames, whichever they are. An empty end means the end of the file."
    )
    return len(overrunning), [Remark(logging.ERROR if gross >= NEARLY_ALL * ends else logging.WARNING, text)]
