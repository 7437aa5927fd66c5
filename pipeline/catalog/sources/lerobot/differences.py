"""The ways in which a dataset's files differ from its own info.json, without being unusable."""

import math
from collections.abc import Mapping, Sequence

from pipeline.catalog.items import Item
from pipeline.catalog.sources.lerobot.meta import Episode, Info
from pipeline.records import FileIndex

CODECS = {"libdav1d": "av1", "libaom-av1": "av1", "libsvtav1": "av1", "h265": "hevc", "libx264": "h264", "avc1": "h264"}


def differences(
    info: Info, episodes: Sequence[Episode], items: Sequence[Item], main: str, numbers: Mapping[str, str]
) -> list[str]:
    """One example of each kind, for each stream. `numbers` has the feature behind each stream of numbers."""
    found: dict[tuple[str, str], str] = {}
    if info.total_episodes not in (None, len(episodes)):
        found["", "count"] = f"meta/ lists {len(episodes):,} episodes, not {info.total_episodes:,}"
    by_number = {episode.number: episode for episode in episodes}
    for item in items:
        videos = by_number[item.entry.values["episode_index"]].videos
        for name, part in {main: item, **{name: each.part for name, each in item.streams.items()}}.items():
            path, index = part.entry.path, part.stored.index
            if name in videos and path != videos[name][0]:
                found.setdefault(("", "folder"), f"its videos lie in {path.partition('/')[0]}/")
            if name in info.cameras:
                facts = _of_camera(info, name, index)
            elif name in numbers:
                facts = {
                    "number of values": (
                        math.prod(index.details["shape"]),
                        math.prod(info.features[numbers[name]].shape),
                    )
                }
            else:
                continue
            for what, (real, stated) in facts.items():
                if real != stated:
                    found.setdefault((name, what), f"the {what} of {name} is {real}, not {stated}, as in {path}")
    return list(found.values())


def _of_camera(info: Info, name: str, index: FileIndex) -> dict[str, tuple[object, object]]:
    """What the file has, and what is stated."""
    feature, details = info.features[name], index.details
    facts: dict[str, tuple[object, object]] = {}
    if not {details["height"], details["width"]} <= set(feature.shape):  # whose axes come in either order
        facts["size"] = f"{details['width']}x{details['height']}", feature.shape
    if abs(index.rate / info.fps - 1) > 0.01:
        facts["rate"] = f"{index.rate:.4g}", f"{info.fps:g}"
    if stated := (feature.info or {}).get("video.codec"):
        facts["codec"] = CODECS.get(details["codec"], details["codec"]), CODECS.get(str(stated), stated)
    return facts
