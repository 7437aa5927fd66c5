"""Recognises a full disk in the errors of any library, and names the file that could not be written."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FullDisk(OSError):
    """A write failed for lack of space. It is an `OSError`, so that code whose file is optional can carry on."""

    advice = "Free some space, and run the same command again."

    def __str__(self) -> str:
        return f"{self.filename} was not written: {self.strerror}. {self.advice}"


def full_disk(error: BaseException, path: object) -> FullDisk | None:
    """Returns a `FullDisk` if the error was caused by lack of space. It names `path`, unless it has a file already.

    It searches the messages of the whole chain of errors, because torch raises a second error while it handles the
    first, and libraries in C or Rust give the cause only as text.
    """
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, FullDisk) and cause.filename:
            return cause
        for number in NUMBERS:
            if os.strerror(number) in str(cause):
                return FullDisk(number, os.strerror(number), str(path))
        cause = cause.__cause__ or cause.__context__
    return None


@contextmanager
def writing(path: object, advice: str | None = None) -> Iterator[None]:
    """Raises `FullDisk` if the block fails for lack of space. If blocks are nested, the innermost names the path."""
    try:
        yield
    except Exception as error:
        if not (full := full_disk(error, path)):
            raise
        full.advice = advice or full.advice
        raise full from None
