"""Searches a job's data for near copies, and tells the user what to do about them."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from pipeline.catalog.copies.finding import Copies, find_copies, video_files
from pipeline.catalog.copies.listed import NearCopies, read_groups, write_groups
from pipeline.catalog.sources.base import Source
from pipeline.catalog.sources.keys import index_folder
from pipeline.common.files import printable
from pipeline.records import Catalog


def report_copies(data: Source, catalogs: Mapping[str, Catalog], folder: Path) -> tuple[list[Copies], str]:
    """Returns the pairs, and a text about them. If `data.copies` lacks a pair, it writes a list into `folder`."""
    files = video_files(catalogs)
    if not files:
        return [], "The data has no video files, so near copies were not looked for."
    pairs = find_copies(files, index_folder(data), data.index_workers)
    groups = read_groups(data.copies)
    listed = NearCopies(groups).numbers
    new = [pair for pair in pairs if listed.get(pair.one.fingerprint, -1) != listed.get(pair.other.fingerprint)]
    new = [pair for pair in new if pair.one.fingerprint != pair.other.fingerprint]  # splits know of identical files
    if not new:
        return pairs, f"Among {len(files):,} videos there is no near copy{' that data.copies lacks' if groups else ''}."
    linked = [{file.fingerprint: printable(file.path) for file in (pair.one, pair.other)} for pair in new]
    path = write_groups(folder, [*groups, *linked])
    one, other, *_ = new[0]
    across = sum(pair.one.splits != pair.other.splits for pair in new)
    text = (
        f"{len(new):,} pairs of videos show the same footage, such as {one.path} ({one.splits}) and {other.path} "
        f"({other.splits}). {across:,} of them lie in different splits{', so scores are too good' if across else ''}.\n"
        f"To keep copies out of different splits, add: {shlex.quote(f'data.copies={path.absolute()}')}"
    )
    return pairs, printable(text)
