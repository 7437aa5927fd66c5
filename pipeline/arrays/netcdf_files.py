"""Opens NetCDF files, and tells damage from a lock or a lack of resources. HDF5 gives one error for all three."""

import fcntl
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pipeline.common.transient import has_memory, raise_if_transient, transient_errors
from pipeline.errors import BadFile, TransientError, missing_extra
from pipeline.storage.base import AnyPath

T = TypeVar("T")
LOCK_WAITS = (0.1, 0.4, 1.5)  # seconds
SPARE_FILES = 4  # with fewer descriptors than this to spare, a failure says nothing about the file


def import_netcdf4() -> Any:
    try:
        import netCDF4
    except ImportError:
        raise missing_extra("netcdf", "netCDF4") from None
    return netCDF4


def with_file(path: AnyPath, use: Callable[[Any], T], content: np.ndarray | None = None) -> T:
    """Calls `use` with the open file. The file counts as damaged only if it fails twice while it is not locked.

    The library cannot read from a store, so a file in a store is opened from its `content`.
    """
    name = path.absolute() if isinstance(path, Path) else "stored.nc"  # any other name could be taken for a URL
    waits = list(LOCK_WAITS)
    failed_unlocked = False
    while True:
        try:
            with import_netcdf4().Dataset(name, memory=content) as file:
                return use(file)
        except (OSError, RuntimeError, MemoryError) as error:
            raise_if_transient(path, MemoryError() if "(malloc) failure" in str(error) else error)
            reason = getattr(error, "strerror", error)
        if isinstance(path, Path) and _locked(path):
            if not waits:
                raise TransientError(f"{path} is locked by a program that has it open. Close it there, and run again.")
            time.sleep(waits.pop(0))
        elif failed_unlocked:
            raise BadFile(path, f"not readable as NetCDF ({reason})")
        else:
            failed_unlocked = True  # a lock may have gone just now


def _locked(path: Path) -> bool:
    """Returns whether another program has locked the file.

    It first tries to get the descriptors and memory that the library needs, and raises `TransientError` if they are
    short.
    """
    with suppress(OSError), transient_errors(path), ExitStack() as stack:
        files = [stack.enter_context(open(path, "rb")) for _ in range(SPARE_FILES)]
        if not has_memory():
            raise MemoryError
        try:
            fcntl.flock(files[0], fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
