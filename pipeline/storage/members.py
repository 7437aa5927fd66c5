"""Where each file of a tar or zip archive lies. An archive is gone through once, and the result is kept."""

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
from pipeline.common.transient import passing_trouble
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
# What people give to `tar -b`, which pads a tar to a multiple of that many blocks: small or round numbers.
BLOCKING_FACTORS = (*range(1, 129), *range(100, 1000, 100), *range(1000, 10_001, 1000), *(2**n for n in range(8, 17)))


class Member(NamedTuple):
    offset: int  # of its bytes in a tar, and of its header in a zip
    size: int
    end: int = 0  # in a zip: where the next thing begins
    deflated: bool = False
    crc: int = 0


class Contents(NamedTuple):
    archive: AnyPath
    stamp: str
    members: dict[str, Member]
    labels: dict[str, str]  # what each .cls or .json member says, by its name without the suffix
    padding: int = 0  # the bytes of zeros that a tar ends in


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def contents_of(
    archives: Sequence[AnyPath], folder: Path, label_key: str | None, workers: int | None, timeout: float = 0
) -> list[Contents]:
    """Lists each archive, and keeps that in `folder`, which lies among the indexes.

    `label_key` names the label in .json members, if given. `timeout` is the seconds that one member may take,
    because a whole archive may rightly take hours.
    """
    stamps = [file_stamp(archive) for archive in archives]
    names = [derive(FORMAT, str(each.resolve()), stamp, str(label_key)) for each, stamp in zip(archives, stamps)]
    notes = [folder / f"{name:016x}.json" for name in names]
    tables = [_kept(note, archive) for note, archive in zip(notes, archives)]
    unknown = [at for at, table in enumerate(tables) if table is None]
    scan = partial(_scan_in_time, label_key, timeout)
    scanned = parallel_map(scan, [archives[at] for at in unknown], "Listing archives", workers)
    for text, at in zip(scanned, unknown):
        with atomic(notes[at], shared=True, mode=private_folder(folder.parent, folder)) as partial_note:
            partial_note.write_bytes(text)
        tables[at] = orjson.loads(text)
    contents = []
    for archive, stamp, table in zip(archives, stamps, filter(None, tables)):
        members = {name: Member(*place) for name, place in table["members"].items()}
        contents.append(Contents(archive, stamp, members, table["labels"], table.get("padding", 0)))
    return contents


def _is_zip(archive: AnyPath) -> bool:
    return suffix_of(archive.name) == ".zip"


def _kept(note: Path, archive: AnyPath) -> dict | None:
    try:
        table = orjson.loads(note.read_bytes())
    except (FileNotFoundError, orjson.JSONDecodeError):
        return None
    if "padding" in table or _is_zip(archive):
        return table
    # Release 0.2 took any run of zeros for a tar's end, so its listing holds only if it reaches the real one.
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
        name = _clean(raw_name)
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

    with passing_trouble(archive), archive.open("rb") as file:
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
                member = files[_clean(info.name)] = Member(info.offset_data, info.size)
                add(info.name, member, partial(content, member))
            elif info.islnk() or info.issym():
                folder = posixpath.dirname(info.name) if info.issym() else ""
                links[info.name] = _clean(posixpath.join(folder, info.linkname))
    # `tarfile` takes a damaged, missing or zeroed header for the end. The real end is zeros, and only a few.
    size = file.seek(0, os.SEEK_END)
    padding = size - file.seek(tar.offset)
    if not _may_be_padding(padding, size) or file.read().strip(b"\0"):
        raise tarfile.ReadError(f"no proper end after {len(files):,} files, at byte {tar.offset:,} of {size:,}")
    for name, target in links.items():
        member = files.get(target, Member(0, 0))  # a link out of the archive is an empty file
        add(name, member, partial(content, member))
    return padding


def _may_be_padding(length: int, tar_size: int) -> bool:
    """A tar ends in two blocks of zeros, and in as many more as fill its last record."""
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


def _clean(name: str) -> str:
    """ "./a/b", "/a/b" and "../a/b" are all "a/b". A name is only ever a key, and never a path on a disk."""
    return posixpath.normpath("/" + name).lstrip("/")


def _label_in(text: bytes, key: str | None) -> str:
    """Reads the label of a .json member as a table's cell would hold it. It is empty if there is none."""
    try:
        record = orjson.loads(text.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError:
        return ""
    fields = {name.lower(): value for name, value in record.items()} if isinstance(record, dict) else {}
    for name in [key.lower()] if key else LABEL_KEYS:
        if (value := fields.get(name)) is not None:
            return value if isinstance(value, str) else orjson.dumps(value).decode()
    return ""
