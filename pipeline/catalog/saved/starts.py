"""Saves a large dataset's catalogs at the first start. A later start maps that file, if the data is unchanged.

There is a folder for each set of settings, and a file's name begins with the state of the data that it describes.
Whatever goes wrong here, the data is simply listed again.
"""

import errno
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.catalog.saved import file
from pipeline.catalog.saved.plain import NotPlain, to_plain
from pipeline.catalog.saved.state import State, state_of
from pipeline.catalog.splits import Splits
from pipeline.common.access import private_folder
from pipeline.common.files import remove_stale_partials
from pipeline.seeding import derive

log = logging.getLogger(__name__)
SUFFIX = ".catalog"
FILES_A_ROW = 10  # with more files than this for each row, checking them all is slower than listing again
# A catalog with these errors is not saved, since a user may gain access though no file changes.
REFUSALS = (os.strerror(errno.EACCES), os.strerror(errno.EPERM))
Messages = list[tuple[str, int, str]]  # each message's logger, level and text
Saved = tuple[Splits, Messages, str]  # the last is the digest of the other files that were read


def load_once(
    load: Callable[[], Splits], settings: Any, paths: Sequence[Path], home: Path, *, least: int, timeout: float
) -> Splits:
    """Returns the result of `load`, from a saved catalog if one is up to date.

    The result must depend only on these settings, and on the files at and under these paths.
    """
    try:
        folder = home / f"{derive(ascii(to_plain(settings, lambda array: array.tolist()))):016x}"
    except NotPlain:  # a class of the user's may read anything
        return load()
    with suppress(OSError):
        state = state_of(paths, timeout) if folder.exists() else None
        for path in folder.glob(f"{state.digest}-*{SUFFIX}") if state else ():
            with suppress(OSError, ValueError):
                splits, messages, others_digest = _opened(path)
                if _state_of_other_files(splits, timeout).digest != others_digest:
                    continue
                for name, level, text in messages:
                    logging.getLogger(name).log(level, text)
                log.info(f"No file has changed, so the catalog in {folder} is used.")
                return splits

    began = time.time_ns()
    with _recording_logs() as messages:
        splits = load()
    opened = {Path(os.path.normpath(str(path))) for path in splits.reading.opened}
    splits.reading.opened = {path for path in opened if not any(map(path.is_relative_to, paths))}
    if splits.row_count < least or not all(catalog.root in paths for catalog in splits.catalogs.values()):
        return splits
    if any(refusal in reason for _, reason in splits.excluded for refusal in REFUSALS):
        return splits
    with suppress(OSError, TypeError, ValueError):  # such as a full disk, an archive, or a name that is not UTF-8
        state = state_of(paths, timeout, FILES_A_ROW * splits.row_count)
        others = _state_of_other_files(splits, timeout)
        if state and max(state.newest, others.newest) < began:
            mode = private_folder(home.parent, folder)
            return _save(folder / f"{state.digest}-{uuid.uuid4().hex}{SUFFIX}", (splits, messages, others.digest), mode)
    return splits


def _state_of_other_files(splits: Splits, timeout: float) -> State:
    """Returns the state of the files that the listing read or looked for outside the paths in its settings."""
    state = state_of(sorted(Path(str(path)) for path in splits.reading.opened), timeout)
    assert state
    return state


def _save(path: Path, saved: Saved, mode: int) -> Splits:
    for older in path.parent.glob(f"*{SUFFIX}"):
        file.remove_if_unused(older)
    remove_stale_partials(path.parent)
    file.write(path, saved[0].item_lines(), saved, mode)
    log.info(f"The catalog is saved in {path.parent}, so later starts are quick while no file changes.")
    return _opened(path)[0]


def _opened(path: Path) -> Saved:
    saved = file.SavedFile(path)
    lines, (splits, messages, others_digest) = saved.read()
    return replace(splits, saved_lines=lines), messages, others_digest


@contextmanager
def _recording_logs() -> Iterator[Messages]:
    """Records what Clipline logs, so that a later start can repeat it.

    It wraps the record factory, because adding a handler would silence `logging.lastResort`.
    """
    messages: Messages = []
    usual = logging.getLogRecordFactory()

    def noted(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = usual(*arguments, **options)
        if (record.name or "").startswith("pipeline.") and record.name != __name__:
            messages.append((record.name, record.levelno, record.getMessage()))
        return record

    logging.setLogRecordFactory(noted)
    try:
        yield messages
    finally:
        logging.setLogRecordFactory(usual)
