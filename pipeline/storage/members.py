"""Finds the position of each file in a tar or zip archive. Each archive is scanned once, and its listing is saved."""

import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import orjson

from pipeline.common.access import private_folder
from pipeline.common.files import atomic
from pipeline.common.processes import Watchdog, parallel_map
from pipeline.common.transient import transient_errors
from pipeline.errors import UserError
from pipeline.seeding import derive
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import LFS_POINTER, file_stamp, file_stat, is_lfs_pointer, is_litter, suffix_of

FORMAT = 1
COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")
SUFFIXES = (".tar", ".zip", *COMPRESSED_TARS)
LABEL_KEYS = ("label", "class", "cls")
MAX_LABEL_FILE = 2**20  # bytes
MAX_DEFLATED = 2**30  # bytes; such a member is unpacked whole, in memory
USUAL_END = tarfile.RECORDSIZE + 2 * tarfile.BLOCKSIZE  # the most zeros at the end of a tar made without `-b`
# The likely values of `tar -b`, which pads a tar to a multiple of that many blocks. People choose small or round ones.
BLOCKING_FACTORS = (*range(1, 129), *range(100, 1000, 100), *range(1000, 10_001, 1000), *(2**n for n in range(8, 17)))


class Member(NamedTuple):
    offset: int  # where its bytes begin in a tar, or its header in a zip
    size: int
    end: int = 0  # in a zip: where the next member or the central directory begins
    deflated: bool = False
    crc: int = 0


class Contents(NamedTuple):
    archive: AnyPath
    stamp: str
    members: dict[str, Member]
    labels: dict[str, str]  # the label in each .cls or .json member, by the member's name without its suffix
    padding: int = 0  # the number of zero bytes at the end of a tar


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def contents_of(
    archives: Sequence[AnyPath], folder: Path, label_key: str | None, workers: int | None, timeout: float = 0
) -> list[Contents]:
    """Lists the members of each archive, and saves the listings in `folder`, inside the index folder.

    `label_key`, if given, is the key of the label in .json members. `timeout` is the limit in seconds for each member,
    because a whole archive may take hours without anything being wrong.
    """
    stamps = [file_stamp(archive) for archive in archives]
    names = [derive(FORMAT, str(archive.resolve()), stamp, str(label_key)) for archive, stamp in zip(archives, stamps)]
    listing_paths = [folder / f"{name:016x}.json" for name in names]
    tables = [_saved_listing(path, archive) for path, archive in zip(listing_paths, archives)]
    unknown = [at for at, table in enumerate(tables) if table is None]
    scan = partial(_scan_in_time, label_key, timeout)
    scanned = parallel_map(scan, [archives[at] for at in unknown], "Listing archives", workers)
    for text, at in zip(scanned, unknown):
        with atomic(listing_paths[at], shared=True, mode=private_folder(folder.parent, folder)) as partial_listing:
            partial_listing.write_bytes(text)
        tables[at] = orjson.loads(text)
    contents = []
    for archive, stamp, table in zip(archives, stamps, filter(None, tables)):
        members = {name: Member(*place) for name, place in table["members"].items()}
        contents.append(Contents(archive, stamp, members, table["labels"], table.get("padding", 0)))
    return contents


def _is_zip(archive: AnyPath) -> bool:
    return suffix_of(archive.name) == ".zip"


def _saved_listing(listing_path: Path, archive: AnyPath) -> dict | None:
    try:
        table = orjson.loads(listing_path.read_bytes())
    except (FileNotFoundError, orjson.JSONDecodeError):
        return None
    if "padding" in table or _is_zip(archive):
        return table
    # Release 0.2 treated any run of zeros as a tar's end. Its listings are valid only if they reach the real end.
    end = max((offset + size for offset, size, *_ in table["members"].values()), default=0)
    return table if file_stat(archive).size - end <= USUAL_END else None


def _scan_in_time(label_key: str | None, timeout: float, archive: AnyPath) -> bytes:
    watchdog = Watchdog(timeout, "data.timeout", path=archive)
    return watchdog.run(partial(_scan, label_key, archive, watchdog))


def _scan(label_key: str | None, archive: AnyPath, watchdog: Watchdog) -> bytes:
    members: dict[str, tuple] = {}
    labels: dict[str, str] = {}
    padding = 0

    def add(raw_name: str, member: Member, content: Callable[[], bytes]) -> None:
        watchdog.reading(archive)
        name = _normalised_name(raw_name)
        if is_litter(name):
            return
        members[name] = tuple(member)
        stem, suffix = posixpath.splitext(name)[0], suffix_of(name)
        if member.size > MAX_LABEL_FILE:
            return
        if suffix == ".cls" and not label_key:
            labels[stem] = content().decode("utf-8-sig", "replace").strip()
        elif suffix == ".json" and (label := _label_in(content(), label_key)):
            labels.setdefault(stem, label)

    with transient_errors(archive), archive.open("rb") as file:
        try:
            if _is_zip(archive):
                _scan_zip(archive, file, add)
            else:
                padding = _scan_tar(archive, file, add)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            if is_lfs_pointer(archive):
                raise UserError(f"{archive} is {LFS_POINTER}.") from None
            raise UserError(f"{archive} is damaged or cut short ({error}). Copy or download it again.") from None
    return orjson.dumps({"members": members, "labels": labels, "padding": padding})


Add = Callable[[str, Member, Callable[[], bytes]], None]


def _scan_tar(archive: AnyPath, file: BinaryIO, add: Add) -> int:
    """Returns how many bytes of zeros follow the last member."""
    if file.read(6).startswith((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        raise UserError(
            f"{archive} is a compressed tar, which can only be read from its start. Decompress it once to a plain "
            ".tar (with gunzip, bunzip2, unxz or unzstd), and use that. Videos and images take no more room that way."
        )

    def content(member: Member) -> bytes:
        file.seek(member.offset)
        return file.read(member.size)

    file.seek(0)
    files: dict[str, Member] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8", errors="backslashreplace") as tar:
        for info in tar:
            if info.issparse():
                raise UserError(f"{archive}: {info.name} is stored with holes. Make the tar without --sparse.")
            if info.isfile():
                member = files[_normalised_name(info.name)] = Member(info.offset_data, info.size)
                add(info.name, member, partial(content, member))
            elif info.islnk() or info.issym():
                folder = posixpath.dirname(info.name) if info.issym() else ""
                links[info.name] = _normalised_name(posixpath.join(folder, info.linkname))
    # `tarfile` mistakes a damaged, missing or zeroed header for the end. After the real end come only a few zeros.
    size = file.seek(0, os.SEEK_END)
    padding = size - file.seek(tar.offset)
    if not _may_be_padding(padding, size) or file.read().strip(b"\0"):
        raise tarfile.ReadError(f"no proper end after {len(files):,} files, at byte {tar.offset:,} of {size:,}")
    for name, target in links.items():
        member = files.get(target, Member(0, 0))  # a link out of the archive is an empty file
        add(name, member, partial(content, member))
    return padding


def _may_be_padding(length: int, tar_size: int) -> bool:
    """Returns whether a tar can end in this many zeros: two blocks of them, and more to fill its last record."""
    records = [factor * tarfile.BLOCKSIZE for factor in BLOCKING_FACTORS]
    filling = length - 2 * tarfile.BLOCKSIZE
    return 0 < length <= USUAL_END or any(0 < filling < record and tar_size % record == 0 for record in records)


def _scan_zip(archive: AnyPath, file: BinaryIO, add: Add) -> None:
    encrypted, utf8 = 0x1, 0x800
    with zipfile.ZipFile(file) as zipped:
        infos = sorted(zipped.infolist(), key=lambda info: info.header_offset)
        for info, end in zip(infos, [*(info.header_offset for info in infos[1:]), zipped.start_dir]):
            name = info.filename.replace("\\", "/")
            deflated = info.compress_type == zipfile.ZIP_DEFLATED
            if name.endswith("/"):
                continue
            if not info.flag_bits & utf8:
                with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so
                    name = name.encode("cp437").decode()
            readable = info.file_size <= MAX_DEFLATED if deflated else info.compress_type == zipfile.ZIP_STORED
            if info.flag_bits & encrypted or not readable:
                raise UserError(
                    f"{archive}: {name} is encrypted, or compressed in a way that cannot be read in place (only "
                    "deflate can, up to 1 GiB a file). Unpack the archive, or make it anew with `zip -0 -r`."
                )
            add(name, Member(info.header_offset, info.file_size, end, deflated, info.CRC), partial(zipped.read, info))


def _normalised_name(name: str) -> str:
    """Normalises a member's name: "./a/b", "/a/b" and "../a/b" all become "a/b".

    The name is only used as a key, and never as a path on a disk.
    """
    return posixpath.normpath("/" + name).lstrip("/")


def _label_in(text: bytes, key: str | None) -> str:
    """Returns the label in a .json member as text, like a table's cell, or "" if it has none."""
    try:
        record = orjson.loads(text.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError:
        return ""
    fields = {name.lower(): value for name, value in record.items()} if isinstance(record, dict) else {}
    for name in [key.lower()] if key else LABEL_KEYS:
        if (value := fields.get(name)) is not None:
            return value if isinstance(value, str) else orjson.dumps(value).decode()
    return ""
