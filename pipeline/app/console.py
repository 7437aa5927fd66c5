"""Messages go to the terminal, above any progress bar, and to the run's log once it has a folder."""

import logging
import logging.handlers
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from pipeline.common import cluster
from pipeline.common.secrets import redacted

log = logging.getLogger("pipeline")


class _Terminal(logging.Handler):
    uses_stdout = True

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        stream = sys.stdout if self.uses_stdout and not warning else sys.stderr
        try:
            tqdm.write("Warning: " * warning + record.getMessage(), stream)
            stream.flush()
        except BrokenPipeError:  # the run goes on when the pipe's reader, such as `head`, has closed it
            silence(stream)


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    """Sends all messages to stderr within the block, so that stdout holds only the command's results."""
    _Terminal.uses_stdout = False
    try:
        yield
    finally:
        _Terminal.uses_stdout = True


def silence(stream: TextIO) -> None:
    """Redirects a stream to /dev/null, so that later writes to a closed pipe do not fail, even at exit."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage()), ()
    return True


@contextmanager
def console() -> Iterator[Callable[[Path], None]]:
    """Sets up logging, and yields a function that starts the log file.

    The file also gets all earlier messages. Only rank 0 logs.
    """
    held = logging.handlers.MemoryHandler(capacity=0)  # which keeps its records for as long as it has no target
    before = log.handlers, log.propagate, log.level
    log.handlers = [_Terminal(), held]
    log.propagate = False
    for handler in log.handlers:
        handler.addFilter(_redact)
    log.handlers[0].addFilter(lambda record: record.levelno < logging.ERROR)  # `main` prints the error
    log.setLevel(logging.INFO if cluster.place().rank == 0 else logging.CRITICAL)

    def start_file(path: Path) -> None:
        file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        file.handleError = lambda record: None  # type: ignore[method-assign]  # a full disk is reported elsewhere
        held.setTarget(file)

    try:
        yield start_file
    except Exception as error:
        log.error(str(error))
        raise
    finally:
        log.handlers, log.propagate, _ = before
        log.setLevel(before[2])
        file = held.target
        held.close()
        with suppress(OSError):
            if file:
                file.close()
