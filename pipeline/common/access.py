"""Sets the permissions of our files. Caches and indexes are private, and no copy is more readable than its source."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from pipeline.common.files import HOME_VARIABLE, home

ANYONE, OWNER = 0o666, 0o600  # modes for a new file, which the umask may restrict further


def private_folder(root: Path, folder: Path | None = None) -> int:
    """Creates `root`, the folder of a cache or of indexes, and `folder` inside it. Returns the mode for their files.

    A new root is private. An existing root keeps its permissions, and what is created inside inherits them.
    """
    if HOME_VARIABLE not in os.environ and root.is_relative_to(home()):
        with suppress(OSError):  # the default home is ours, even if an earlier release left it open
            is_shared = home().is_symlink() or home().stat().st_mode & (stat.S_ISGID | stat.S_IWGRP)  # by its user
            if not is_shared:
                home().chmod(0o700)
    root.mkdir(0o700, parents=True, exist_ok=True)
    mode = stat.S_IMODE(root.stat().st_mode)
    for name in folder.relative_to(root).parts if folder else ():
        root /= name
        root.mkdir(mode & 0o777, exist_ok=True)
    return mode & ANYONE


def mode_of_copy(source: Path | None, folder: Path) -> int:
    """Returns the most permissive mode for a file in `folder` that shows the contents of `source`.

    The mode is limited by the permissions of the source, and of each of its parent folders that is not also a parent of
    `folder`. A bucket's permissions are unknown here, so without a local source only those of `folder` apply.
    """
    if source is None or not source.exists():
        return ANYONE
    source, folder = source.resolve(), folder.resolve()
    existing = next(parent for parent in (folder, *folder.parents) if parent.exists()).stat()
    own_group = existing.st_gid if existing.st_mode & stat.S_ISGID else os.getegid()
    mode = ANYONE
    for path in [source, *(parent for parent in source.parents if not folder.is_relative_to(parent))]:
        status = path.stat()
        for_group, for_others = (stat.S_IXGRP, stat.S_IXOTH) if path.is_dir() else (stat.S_IRGRP, stat.S_IROTH)
        if not status.st_mode & for_others:
            is_for_own_group = status.st_mode & for_group and status.st_gid == own_group
            mode &= 0o660 if is_for_own_group else OWNER
    return mode
