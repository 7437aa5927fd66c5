"""Decides whether the file or the machine caused an FFmpeg error. FFmpeg can report either as the other."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from pipeline.common.transient import ADVICE, has_memory, trouble
from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath

MATROSKA = b"\x1a\x45\xdf\xa3"  # the first bytes of a Matroska file
MATROSKA_FRAMES = b"\x1f\x43\xb6\x75"  # the first bytes of a cluster, which is a group of frames


@contextmanager
def explained(path: AnyPath, fault: str = "cannot be decoded") -> Iterator[None]:
    """Translates errors in the block: the machine's into `TransientError`, and FFmpeg's other errors into `BadFile`."""
    try:
        yield
    except (av.FFmpegError, OSError, MemoryError) as error:
        number = errno.ENOMEM if isinstance(error, MemoryError) else error.errno
        if number in ADVICE:
            raise trouble(path, number) from None
        if not isinstance(error, av.FFmpegError):
            raise
        if number == errno.ENOTSUP:  # raised by the colour converter
            raise BadFile(path, "its colour matrix or pixel format cannot be converted") from None
        if number in (errno.ENOENT, errno.EACCES, errno.EISDIR):
            raise BadFile(path, str(error.strerror)) from None
        raise BadFile(path, f"{fault} ({error.strerror})") from None


@contextmanager
def ruling_out_machine_faults(path: AnyPath, *, reread: bool = False) -> Iterator[None]:
    """Works like `explained`, but rules out the machine before it raises `BadFile`.

    It checks that memory is not short and, with `reread`, that the whole file can be read.
    """
    try:
        with explained(path):
            yield
    except BadFile:
        if not has_memory():
            raise trouble(path, errno.ENOMEM) from None
        # FFmpeg mistakes a failed read for the end of the file. Only local files need this check, because a store
        # raises its own errors.
        if reread and isinstance(path, Path) and os.path.isfile(path) and os.access(path, os.R_OK):
            with explained(path), open(path, "rb") as file:
                while file.read(2**20):
                    pass
        raise


def is_cut_matroska(path: AnyPath, error: av.FFmpegError) -> bool:
    """Returns whether a Matroska file ends within its header, which FFmpeg reports as an input/output error."""
    if error.errno != errno.EIO:
        return False
    with path.open("rb") as file:
        head = file.read(2**20)
    return head.startswith(MATROSKA) and MATROSKA_FRAMES not in head[:-16]
