"""What a user should know about a dataset before a run: files that were passed over, and ends past a file's end."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence

from pipeline.catalog.indexes import Verdict
from pipeline.catalog.reading import GOES_ON, known, reading
from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.tables.evidence import NEARLY_ALL, TableSpan, advice_on_times, are_cut_already
from pipeline.common.clock import overrun
from pipeline.common.files import printable
from pipeline.errors import Diagnostic, UserError
from pipeline.records import Entry
from pipeline.storage.archives import Archives
from pipeline.storage.base import StoredPath

log = logging.getLogger(__name__)
NOT_DATA = {"", ".csv", ".tsv", ".txt", ".md", ".json", ".jsonl", ".xml", ".yaml", ".srt", ".log", ".py", ".sh", ".pdf"}
NOT_DATA |= {".cls"}  # WebDataset's labels
OTHER_DATA = "another data=, such as data=images, data=frames or experiment=descriptors"


def doubt(text: str) -> Diagnostic:
    """Returns an error diagnostic, or a warning for a run that began under an earlier release's rules.

    Unlike `stop_unless_begun` it does not raise, so `clipline check` can describe the data before it stops.
    """
    if known().as_begun:
        return Diagnostic(f"{text} {GOES_ON}")
    return Diagnostic(text, logging.ERROR)


def announce(diagnostics: Iterable[Diagnostic]) -> None:
    for text, level in diagnostics:
        if level >= logging.ERROR:
            raise UserError(text)
        log.log(level, text)


def about_passed_over(paths: Sequence[str], entries: Sequence[Entry]) -> list[Diagnostic]:
    """Warns if skipped files look like data or fill a class folder. Only `clipline check` shows the others."""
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
        return [Diagnostic(printable(text), logging.DEBUG)]
    return [Diagnostic(printable(f"{text} If they are data, convert them, or choose {OTHER_DATA}."))]


def _class_folder(path: str) -> str:
    folders = path.split("/", 2)[:-1]
    return "/".join(folders if folders and folders[0].lower() in SPLITS else folders[:1])


def about_store(root: StoredPath, *, padded_tars: bool = False) -> list[Diagnostic]:
    """Warns of files that a store could not open or verify. Those that it could not open are noted as left out."""
    diagnostics = root.store.diagnose()
    if isinstance(root.store, Archives) and root.store.padding_doubt and not padded_tars:
        diagnostics.append(doubt(root.store.padding_doubt))
    unreachable = {key.removeprefix(f"{root.key}/"): why for key, why in root.store.unreachable(root.key).items()}
    for path, reason in unreachable.items():
        reading().leave_out(path, reason)
    if unreachable:
        path = min(unreachable)
        text = f"{len(unreachable):,} files or folders that {root} links to are left out, such as {path}"
        diagnostics.append(Diagnostic(printable(f"{text} ({unreachable[path]}). Check your access to them.")))
    return diagnostics


def about_overruns(entries: Sequence[Entry], verdicts: dict[str, Verdict], unit: str) -> tuple[int, list[Diagnostic]]:
    """Counts and reports the entries that end far past the end of their file.

    It is an error if nearly all reach twice as far, or if the files seem to be cut already.
    """
    spans = []
    gross = 0
    overrunning = []
    for entry in entries:
        verdict = verdicts[entry.path]
        if entry.end is None or isinstance(verdict, str):
            continue
        index = verdict.index
        spans.append(TableSpan(entry.start or 0, entry.end, index))
        if entry.in_frames:
            size = float(index.length)
            excess = max(entry.end - index.length - 1, 0)
        else:
            size = index.length / (index.rate or 1)
            excess = overrun(entry, index)
        if excess:
            gross += excess > size
            overrunning.append((entry, size))
    if not overrunning:
        return 0, []
    entry, size = overrunning[0]
    end = f"frame {entry.end:.0f}" if entry.in_frames else f"{entry.end:g} s"
    length = f"{size:.0f} frames" if entry.in_frames else f"{size:.4g} s"
    text = (
        f"{len(overrunning):,} of {len(spans):,} segments end far past the end of their file, such as one at {end} in "
        f"{entry.path}, which has {length}. {advice_on_times(spans, unit)}"
    )
    most = NEARLY_ALL * len(spans)
    are_cut = len(overrunning) >= most and are_cut_already(spans, unit)
    level = logging.ERROR if gross >= most or are_cut else logging.WARNING
    return len(overrunning), [Diagnostic(text, level)]
