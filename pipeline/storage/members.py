"""Where each file of a tar or zip archive lies. An archive is gone through once, and the result is kept."""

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

from pipeline.errors import UserError
from pipeline.files import atomic, file_stamp, is_litter, suffix_of
from pipeline.processes import parallel_map
from pipeline.seeding import derive
from pipeline.stores import AnyPath
from pipeline.trouble import passing_trouble

FORMAT = 1
COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")
SUFFIXES = (".tar", ".zip", *COMPRESSED_TARS)
LABEL_KEYS = ("label", "class", "cls")
MAX_LABEL_FILE = 2**20  # bytes
MAX_DEFLATED = 2**30  # bytes; such a member is unpacked whole, in memory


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


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def contents_of(
    archives: Sequence[AnyPath], folder: Path, label_key: str | None, workers: int | None
) -> list[Contents]:
    """`folder` keeps the results. `label_key` names the label in .json members, and None guesses it."""
    stamps = [file_stamp(archive) for archive in archives]
    names = [derive(FORMAT, str(each.resolve()), stamp, str(label_key)) for each, stamp in zip(archives, stamps)]
    notes = [folder / f"{name:016x}.json" for name in names]
    tables = [_kept(note) for note in notes]
    unknown = [at for at, table in enumerate(tables) if table is None]
    scanned = parallel_map(partial(_scan, label_key), [archives[at] for at in unknown], "Listing archives", workers)
    for text, at in zip(scanned, unknown):
        with atomic(notes[at], shared=True) as partial_note:
            partial_note.write_bytes(text)
        tables[at] = orjson.loads(text)
    return [
        Contents(archive, stamp, {name: Member(*place) for name, place in table["members"].items()}, table["labels"])
        for archive, stamp, table in zip(archives, stamps, filter(None, tables))
    ]


def _kept(note: Path) -> dict | None:
    with suppress(FileNotFoundError, orjson.JSONDecodeError):
        return orjson.loads(note.read_bytes())
    return None


def _scan(label_key: str | None, archive: AnyPath) -> bytes:
    members: dict[str, tuple] = {}
    labels: dict[str, str] = {}

    def add(raw_name: str, member: Member, content: Callable[[], bytes]) -> None:
        if is_litter(name := _clean(raw_name)):
            return
        members[name] = tuple(member)
        stem, suffix = posixpath.splitext(name)[0], suffix_of(name)
        if suffix == ".cls" and not label_key and member.size <= MAX_LABEL_FILE:
            labels[stem] = content().decode("utf-8-sig", "replace").strip()
        elif suffix == ".json" and member.size <= MAX_LABEL_FILE and (label := _label_in(content(), label_key)):
            labels.setdefault(stem, label)

    with passing_trouble(archive), archive.open("rb") as file:
        try:
            (_scan_zip if suffix_of(archive.name) == ".zip" else _scan_tar)(archive, file, add)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise UserError(f"{archive} is damaged or cut short ({error}). Copy or download it again.") from None
    return orjson.dumps({"members": members, "labels": labels})


Add = Callable[[str, Member, Callable[[], bytes]], None]


def _scan_tar(archive: AnyPath, file: BinaryIO, add: Add) -> None:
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
        file.seek(tar.offset)
    # `tarfile` takes a damaged or missing header for the end. The real end is a run of zeros.
    if not (rest := file.read(2**20)) or rest.strip(b"\0"):
        raise tarfile.ReadError(f"no proper end after {len(files):,} files")
    for name, target in links.items():
        member = files.get(target, Member(0, 0))  # a link out of the archive is an empty file
        add(name, member, partial(content, member))


def _scan_zip(archive: AnyPath, file: BinaryIO, add: Add) -> None:
    encrypted, utf8 = 0x1, 0x800
    with zipfile.ZipFile(file) as zipped:
        infos = sorted(zipped.infolist(), key=lambda info: info.header_offset)
        for info, end in zip(infos, [*(info.header_offset for info in infos[1:]), zipped.start_dir]):
            name, deflated = info.filename.replace("\\", "/"), info.compress_type == zipfile.ZIP_DEFLATED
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
    """As a table's cell would hold it, or empty."""
    try:
        record = orjson.loads(text.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError:
        return ""
    fields = {name.lower(): value for name, value in record.items()} if isinstance(record, dict) else {}
    for name in [key.lower()] if key else LABEL_KEYS:
        if (value := fields.get(name)) is not None:
            return value if isinstance(value, str) else orjson.dumps(value).decode()
    return ""
