"""The members of tar and zip archives as a store. They are read in place, by offset, and never unpacked to a disk."""

import copy
import os
import struct
from collections.abc import Iterable, Sequence
from typing import Self

from isal import isal_zlib as zlib  # inflates a video several times as fast as Python's own

from pipeline.common.transient import transient_errors
from pipeline.errors import BadFile, Diagnostic
from pipeline.storage.base import AnyPath, Stat, StoredPath, changed, keys_below
from pipeline.storage.fetching import BLOCK, Fetching
from pipeline.storage.folders import file_stamp
from pipeline.storage.members import USUAL_END, Contents, Member

ZIP_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extra field that follow it


class Archives(Fetching):
    def __init__(self, address: str, contents: Sequence[Contents]) -> None:
        self.address = address
        self.archives = [(listing.archive, listing.stamp) for listing in contents]
        self.remote = any(isinstance(listing.archive, StoredPath) for listing in contents)
        self.members: dict[str, tuple[int, Member]] = {}  # each member with the number of its archive
        self.listed: list[str] = []
        self.labels: dict[str, str] = {}  # from .cls and .json members, by the names of their samples
        self.origin: StoredPath | None = None  # the archive, or their folder, if that is in another store
        self.doubts: list[str] = []
        self.padding_doubt = _padding_warning(contents)
        self._zip_starts: dict[str, int] = {}
        self._unverified: set[str] = set()

    def name_members(self, named: Iterable[tuple[str, str, int, Member]]) -> None:
        """Adds the members. Each comes as its key, an alias for that key, its archive's number, and its position."""
        others = {}
        for key, other_key, number, member in named:
            self.members[key] = others[other_key] = number, member
        self.listed = sorted(self.members)
        self.members = others | self.members

    def keys(self, folder: str) -> list[str]:
        return keys_below(self.listed, folder)

    def stat(self, key: str) -> Stat | None:
        if key not in self.members:
            return None
        number, member = self.members[key]
        return Stat(member.size, f"{self.archives[number][1]}:{member.offset}")

    def holder(self, key: str) -> AnyPath | None:
        # A folder uses its first file's archive.
        inside = key if key in self.members else next(iter(self.keys(key)), None)
        return None if inside is None else self.archives[self.members[inside][0]][0]

    def unreachable(self, folder: str) -> dict[str, str]:
        """Returns the archives, and folders of archives, that could not be opened, by their paths below `origin`."""
        if self.origin is None:
            return {}
        reasons = self.origin.store.unreachable((self.origin / folder).key if folder else self.origin.key)
        return {key.removeprefix(f"{self.origin.key}/"): reason for key, reason in reasons.items()}

    def diagnose(self) -> list[Diagnostic]:
        return list(map(Diagnostic, self.doubts)) + (self.origin.store.diagnose() if self.origin else [])

    def verifying(self) -> Self | None:
        """Returns a copy that verifies the uncompressed members of zips, or None if there are none.

        A deflated member is always read whole and verified, and a tar has no checksums.
        """
        store = copy.copy(self)
        store._unverified = {key for key, (_, member) in self.members.items() if member.end and not member.deflated}
        return store if store._unverified else None

    def piece_size(self, key: str, size: int) -> int:
        return size if self.members[key][1].deflated else super().piece_size(key, size)

    def read(self, key: str, start: int, stop: int) -> bytes:
        if key in self._unverified:
            self._verify(key)
            self._unverified.remove(key)
        return self._read(key, start, stop)

    def _verify(self, key: str) -> None:
        member = self.members[key][1]
        crc = 0
        for start in range(0, member.size, BLOCK):
            crc = zlib.crc32(self._read(key, start, min(start + BLOCK, member.size)), crc)
        if crc != member.crc:
            raise self._damaged(key)

    def _damaged(self, key: str) -> BadFile:
        return BadFile(self.url(key), "damaged in its archive")

    def _read(self, key: str, start: int, stop: int) -> bytes:
        if self.remote or self.members[key][1].deflated:
            return super().read(key, start, stop)
        return self.fetch(key, start, stop)  # the operating system's cache works better than ours here

    def fetch(self, key: str, start: int, stop: int) -> bytes:
        number, member = self.members[key]
        if not member.end:  # in a tar
            return self._read_archive(number, member.offset + start, member.offset + stop)
        if member.deflated or stop - start == member.size:
            return self._unzipped(key, number, member)[start:stop]
        if key not in self._zip_starts:
            header = self._read_archive(number, member.offset, member.offset + ZIP_HEADER.size)
            self._zip_starts[key] = member.offset + _header_size(header)
        if self._zip_starts[key] + member.size > member.end:
            raise self._damaged(key)
        return self._read_archive(number, self._zip_starts[key] + start, self._zip_starts[key] + stop)

    def _unzipped(self, key: str, number: int, member: Member) -> bytes:
        """Reads a whole zip member together with its header, in one read, and verifies its checksum."""
        record = self._read_archive(number, member.offset, member.end)
        packed = memoryview(record)[_header_size(record) :]
        try:
            if member.deflated:
                content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, member.size)
            else:
                content = bytes(packed[: member.size])
        except zlib.error:  # type: ignore[misc]  # its stub has an instance for the class
            content = b""
        if len(content) != member.size or zlib.crc32(content) != member.crc:
            raise self._damaged(key)
        return content

    def _read_archive(self, number: int, start: int, stop: int) -> bytes:
        archive, stamp = self.archives[number]
        if isinstance(archive, StoredPath):
            return archive.store.fetch(archive.key, start, stop)
        try:
            with transient_errors(archive), open(archive, "rb", buffering=0) as file:
                content = os.pread(file.fileno(), stop - start, start)
            same = file_stamp(archive) == stamp
        except (BadFile, OSError):
            same = False
        if not same:
            raise changed(archive)
        if 0 < len(content) < stop - start:  # the system reads at most 2 GiB at a time
            return content + self._read_archive(number, start + len(content), stop)
        return content


def _padding_warning(contents: Sequence[Contents]) -> str | None:
    """Returns a warning about tars that end in unusually many zeros, or None.

    Padding from a large `tar -b` looks just like a download that broke off within that many bytes of its end.
    """
    padded = [listing for listing in contents if listing.padding > USUAL_END]
    if not padded:
        return None
    first = padded[0]
    others = f", and {len(padded) - 1:,} more end likewise" if len(padded) > 1 else ""
    return (
        f"{first.archive} ends in {first.padding:,} bytes of zeros after {len(first.members):,} files{others}. "
        "If it should hold more files, copy or download it again. If `tar -b` padded it, add data.padded_tars=true."
    )


def _header_size(record: bytes) -> int:
    return ZIP_HEADER.size + sum(ZIP_HEADER.unpack_from(record))
