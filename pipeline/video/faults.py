"""Whether an error of FFmpeg's is the file's or the machine's. FFmpeg mixes them up both ways."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from pipeline.common.transient import ADVICE, has_memory, trouble
from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath

MATROSKA = b"\x1a\x45\xdf\xa3"  # how its files begin
MATROSKA_FRAMES = b"\x1f\x43\xb6\x75"  # how a group of its frames begins


@contextmanager
def explained(path: AnyPath, fault: str = "cannot be decoded") -> Iterator[None]:
    """Errors in the block become `TransientError` if they are the machine's, and FFmpeg's others `BadFile`."""
    try:
        yield
    except (av.FFmpegError, OSError, MemoryError) as error:
        number = errno.ENOMEM if isinstance(error, MemoryError) else error.errno
        if number in ADVICE:
            raise trouble(path, number) from None
        if not isinstance(error, av.FFmpegError):
            raise
        if number == errno.ENOTSUP:  # the converter's
            raise BadFile(path, "its colour matrix or pixel format cannot be converted") from None
        if number in (errno.ENOENT, errno.EACCES, errno.EISDIR):
            raise BadFile(path, str(error.strerror)) from None
        raise BadFile(path, f"{fault} ({error.strerror})") from None


@contextmanager
def fairly_judged(path: AnyPath, *, reread: bool = False) -> Iterator[None]:
    """Works as `explained`, but blames the file only if memory is not short and, with `reread`, it can be read."""
    try:
        with explained(path):
            yield
    except BadFile:
        if not has_memory():
            raise trouble(path, errno.ENOMEM) from None
        # FFmpeg takes a failed read for the end. A store raises its own errors.
        if reread and isinstance(path, Path) and os.path.isfile(path) and os.access(path, os.R_OK):
            with explained(path), open(path, "rb") as file:
                while file.read(2**20):
                    pass
        raise


def is_cut_matroska(path: AnyPath, error: av.FFmpegError) -> bool:
    """FFmpeg reports a Matroska file that ends within its header as an input/output error."""
    if error.errno != errno.EIO:
        return False
    with path.open("rb") as file:
        head = file.read(2**20)
    return head.startswith(MATROSKA) and MATROSKA_FRAMES not in head[:-16]
