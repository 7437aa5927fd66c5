"""Tells temporary failures of the machine from faults of a file. Only a file's faults are recorded."""

import errno
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import TransientError

NETWORK = (errno.ENOTCONN, errno.ECONNRESET, errno.ECONNABORTED, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN)
ADVICE = {
    **dict.fromkeys([errno.ENOMEM, errno.ENOBUFS], "Free some memory, or lower batch_size or the number of workers"),
    **dict.fromkeys([errno.EMFILE, errno.ENFILE], "Raise `ulimit -n`, or lower the number of workers"),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT], "Free some space"),
    **dict.fromkeys([errno.EAGAIN, errno.EBUSY, errno.ENOLCK], "Wait until the program that has locked it is done"),
    **dict.fromkeys(
        [errno.EIO, errno.EINTR, errno.ESTALE, errno.ETIMEDOUT, errno.EHOSTUNREACH, *NETWORK],
        "Check its storage (if it is only ever this file, remove it)",
    ),
}
SPARE_MEMORY = 2**28  # bytes; with less, a library's "invalid data" may only mean that it got no buffer


def trouble(path: object, number: int) -> TransientError:
    return TransientError(f"{path} cannot be read just now ({os.strerror(number)}). {ADVICE[number]}, and run again.")


def raise_if_transient(path: object, error: BaseException) -> None:
    """Raises `TransientError` if the machine, and not the file, caused the error.

    It also searches the message, because libraries in C often give the cause only as text.
    """
    if isinstance(error, MemoryError) or re.search(r"(can't|cannot) allocate memory|bad_alloc", str(error), re.I):
        raise trouble(path, errno.ENOMEM) from None
    in_words = (number for number in ADVICE if os.strerror(number) in str(error))
    number = error.errno if isinstance(error, OSError) else next(in_words, None)
    if number in ADVICE:
        raise trouble(path, number) from None


@contextmanager
def transient_errors(path: object) -> Iterator[None]:
    """Turns a temporary failure within the block into a `TransientError`, and lets any other error through."""
    try:
        yield
    except (OSError, MemoryError) as error:
        raise_if_transient(path, error)
        raise


def has_memory(size: int = SPARE_MEMORY) -> bool:
    """Returns whether this many bytes can be reserved. It does not touch the memory."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True
