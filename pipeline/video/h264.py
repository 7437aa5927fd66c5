"""Parses the few facts about H.264 in MP4 or Matroska that FFmpeg gives only by decoding."""

from collections.abc import Iterator
from functools import lru_cache

SLICE, IDR, SPS = 1, 5, 7  # types of NAL unit
HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}


def units(data: bytes, header: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the type and the first bytes of each NAL unit in a packet."""
    if len(header) > 4 and header[0] == 1:  # each unit has its length in front
        prefix = (header[4] & 3) + 1
        at = 0
        while at + prefix < len(data):
            yield data[at + prefix] & 31, data[at + prefix + 1 : at + prefix + 256]
            at += prefix + int.from_bytes(data[at : at + prefix])


def header_sps(header: bytes) -> bytes:
    """Returns the first sequence parameter set in the container's header, or no bytes if it has none."""
    return header[9 : 8 + int.from_bytes(header[6:8])] if len(header) > 9 and header[5] & 31 else b""


@lru_cache(maxsize=256)  # the files of a dataset share a few
def field_flag_offset(sps: bytes) -> int | None:
    """Returns how many bits lie between a slice header's first three numbers and its field flag.

    Returns None if the stream cannot have interlaced fields.

    This walks through the sequence parameter set (H.264, 7.3.2.1.1).
    """
    bits = _Bits(sps)
    plane_bits = 0
    profile = bits.fixed(24) >> 16
    bits.skip(1)
    if profile in HIGH_PROFILES:
        full_chroma = bits.number() == 3
        plane_bits = 2 * bits.fixed(1) if full_chroma else 0
        bits.skip(2)  # bit depths
        if bits.fixed(2) & 1:
            for matrix in range(12 if full_chroma else 8):
                if bits.fixed(1):
                    _skip_matrix(bits, 16 if matrix < 6 else 64)
    frame_number_bits = bits.number() + 4
    order_type = bits.number()
    if order_type == 0:
        bits.skip(1)
    elif order_type == 1:
        bits.fixed(1)
        bits.skip(2)
        bits.skip(min(bits.number(), 255))
    bits.skip(1)  # reference frames
    bits.fixed(1)
    bits.skip(2)  # width and height
    only_frames = bits.fixed(1)
    return None if only_frames or not sps else plane_bits + min(frame_number_bits, 16)


def is_one_field(data: bytes, header: bytes, flag_offset: int) -> bool:
    """Returns whether a packet holds a single interlaced field, which is half a frame."""
    fields = 0
    for kind, start in units(data, header):
        if kind not in (SLICE, IDR):
            continue
        bits = _Bits(start[:16])
        if bits.number() == 0:  # the first slice of a picture
            bits.skip(2)
            bits.fixed(flag_offset)
            fields += bits.fixed(1)
    return fields == 1


class _Bits:
    """Reads numbers of fixed width and Exp-Golomb numbers. Past the end there are only zeros."""

    def __init__(self, data: bytes) -> None:
        unescaped = data.replace(b"\0\0\3", b"\0\0")
        self.text = bin(int.from_bytes(b"\1" + unescaped))[3:]
        self.at = 0

    def fixed(self, width: int) -> int:
        self.at += width
        return int(self.text[self.at - width : self.at] or "0", 2)

    def number(self) -> int:
        zeros = max(self.text.find("1", self.at) - self.at, 0)
        return max(self.fixed(2 * zeros + 1) - 1, 0)

    def skip(self, numbers: int) -> None:
        for _ in range(numbers):
            self.number()


def _skip_matrix(bits: _Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.number()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if scale == 0:  # the rest repeat the last
            return
