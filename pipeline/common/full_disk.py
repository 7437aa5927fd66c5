"""Recognises a full disk in the errors of any library, and names the file that it cost."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FullDisk(OSError):
    """A write found no room. It is an `OSError`, so that code which can do without its file may go on."""

    advice = "Free some space, and run the same command again."

    def __str__(self) -> str:
        return f"{self.filename} was not written: {self.strerror}. {self.advice}"


def full_disk(error: BaseException, path: object) -> FullDisk | None:
    """The lack of room behind an error, if any. `path` is named unless the error has been given one already.

    torch raises another error while it handles the first, and libraries in C or Rust give the cause only in words.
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
    """Raises `FullDisk` if the block fails for lack of room. Of nested blocks, the innermost names the path."""
    try:
        yield
    except Exception as error:
        if not (full := full_disk(error, path)):
            raise
        full.advice = advice or full.advice
        raise full from None
