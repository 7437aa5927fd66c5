"""Suggests settings that would speed up loading this dataset on this machine, with sizes and overrides to paste."""

import math
import shutil

import numpy as np

from pipeline.catalog.sources.base import Source
from pipeline.common.machine import memory_limit
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.tuning import is_auto
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.clips.segments import Segments
from pipeline.video.container import capped

SAMPLE = 200  # the number of items from which the dataset's size is estimated
SHORT_SIDE = 256
CLOSE_KEYFRAMES = 24  # frames; with so few between them, a clip costs little more than its own frames
SNAP_PAYS = 8  # frames; with fewer between keyframes, a lone frame costs at most about twice a keyframe


def advise(builder: BatchBuilder, data: Source) -> list[str]:
    """Returns the suggestions, best first. It omits settings that are in use, or do not apply to this data."""
    catalog = builder.catalog
    cache = builder.cache_choice
    sample = np.unique(np.linspace(0, len(catalog) - 1, SAMPLE).astype(int)).tolist()
    lengths = catalog.lengths[sample]
    scale = len(catalog) / len(sample)
    facts = [catalog.owner(item)[0].reader.facts(catalog.stored(item).index) for item in sample]
    # Without keyframes or pictures, the data is not video.
    if not all("keyframe spacing" in item_facts for item_facts in facts) or not builder.collate.makes_pictures:
        size = scale * (lengths * [catalog.layout(item).itemsize for item in sample]).sum()
        return [] if cache.enabled or catalog.reader.by_clip else _advise_shared_cache(size, cache, "")

    short_side = max(SHORT_SIDE, min(builder.layout.shape[-2:]) * 8 // 7)
    shapes = [catalog.layout(item).shape for item in sample]
    keys = dict(data) if data.typical_member() is data else {}  # a mix's own keys do not reach its sources
    shrinks = "short_side" in keys and any(min(shape[:2]) > short_side for shape in shapes)
    areas = [math.prod(capped(height, width, short_side if shrinks else None)) for height, width, _ in shapes]
    pixels = scale * (lengths * areas).sum()
    size = pixels * (1.5 if "pixels" in keys else 3)
    smaller = f" data.short_side={short_side}" * shrinks + " data.pixels=yuv" * (keys.get("pixels") == "rgb")
    advice = [] if cache.enabled else _advise_shared_cache(size, cache, smaller)
    spacing = float(np.median([float(item_facts["keyframe spacing"]) for item_facts in facts]))
    far_keyframes = spacing > CLOSE_KEYFRAMES
    if spacing > SNAP_PAYS and not cache.enabled:
        advice = _advise_snapping(builder.schedule.clip, float(np.median(lengths)), spacing) + advice
    if far_keyframes and not cache.decodes_ahead and not cache.enabled:
        advice += _advise_ahead_cache(builder, is_auto(cache))
    if keys.get("pixels") == "rgb":
        advice.append("data.pixels=yuv crops and resizes before converting to RGB. It changes the pixels a little.")
    # A prepared copy has no sound or other streams, and annotations in pixels would no longer fit it.
    is_plain = not catalog.streams and not any(field.follows_pixels for field in builder.fields.values())
    if is_plain and not cache.enabled and (far_keyframes or min(catalog.layout(0).shape[:2]) > 1.5 * short_side):
        advice.append(
            f"`clipline prepare SRC DST --short-side {short_side}` makes a lossy copy that is several times quicker "
            f"to read, of roughly {_gb(pixels / 40)} GB."
        )
    return advice


def _advise_snapping(clip: Clip, length: float, keyframe_spacing: float) -> list[str]:
    if not isinstance(clip, Segments) or clip.snap or length / clip.frames < keyframe_spacing:
        return []
    return [
        "clip.snap=keyframes takes a keyframe from each part of a video, and so need not decode the "
        f"{keyframe_spacing / 2:,.0f} or so frames that lead up to any other. It changes which frames are taken."
    ]


def _advise_shared_cache(size: float, cache: Cache, more: str) -> list[str]:
    disk = next(folder for folder in [cache.folder, *cache.folder.parents] if folder.exists())
    needed = size * 1.3  # with the validation split
    if needed > 0.8 * shutil.disk_usage(disk).free:
        return []
    where = "memory" if needed < memory_limit() / 2 else "the disk, which should be a fast one"
    return [
        f"cache=shared cache.max_gb={_gb(needed)}{more} reads each item once for all runs, "
        f"into about {_gb(size)} GB. That fits in {where}."
    ]


def _advise_ahead_cache(builder: BatchBuilder, is_tuned: bool) -> list[str]:
    share = -(-builder.schedule.batch_length(0) // builder.world_size)
    clip_bytes = sum(builder.field_bytes.values()) / share + 2**15
    room = memory_limit() / 4
    for clips in (16, 8, 4):
        # Just after an item is decoded, all of its later clips are in memory. Just before, none are.
        size = len(builder.catalog) * (clips - 1) * clip_bytes * 0.7
        if size <= room and is_tuned:  # cache=auto does this by itself
            return []
        if size <= room:
            return [
                f"cache=ahead cache.clips={clips} cache.memory_gb={_gb(size)} "
                f"builds {clips} clips from each decode, with the same batches."
            ]
    items = int(room / (3 * clip_bytes))
    if not builder.schedule.sampler.draws_items or items < 8 * builder.schedule.batch_size:
        return []
    return [
        f"cache=ahead cache.memory_gb={_gb(room)} sampler.block={items} sampler.clips_per_video=4 "
        "builds 4 clips from each decode, by going through the items in blocks."
    ]


def _gb(size: float) -> str:
    return f"{math.ceil(size / 1e8) / 10:g}"
