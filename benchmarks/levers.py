"""Decoding ahead, blocks and YUV, each against what it replaces. `turns.py` times the rows side by side.

A timing starts once every video has been drawn once, and covers whole cycles of a lever, with the loader still
planning beyond them. So it is the speed of a long run. The wait for the first batch is timed apart, once.

Results in clips a second, each the median of three to seven rounds. Compare figures only within a cell. A ratio is the
median of the rounds' ratios, so it can differ from that of the two speeds. A single round's ratio may lie 16% from the
median, and 30% for the caches. docs/figures.md has the machine and the commands.

                                                             Kinetics 256p        720p
    Uncached, and cache=ahead with 4 clips                   13.0, 26.9 (2.02x)   3.8, 6.1 (1.61x)
    Uncached, and cache=ahead with 16 clips                  13.0, 60.1 (4.60x)   3.8, 16.3 (4.37x)
    Uncached, and blocks with a tenth of a pass's store      13.0, 25.9 (1.96x)   4.1, 6.5 (1.66x)
    Uncached in RGB, and in YUV                              13.1, 13.3 (1.03x)   3.4, 3.8 (1.09x)
    The RGB cache, and the YUV cache of half the bytes       150, 132 (0.90x)     128, 140 (0.97x)
    The wait for the first batch: uncached, 4, 16 clips      1.0, 1.1, 0.8 s      4.5, 3.8, 5.0 s
    The two workers' private memory, for the same            0.2, 0.4, 1.6 GB     0.6, 1.3, 2.8 GB

The YUV cache saves room, but no time: FFmpeg's scaler, with setting it up and copying its result, takes at least as
long as torch needs for RGB.

KohakuClip joins in where it is installed. It needs Python 3.13 and GLib 2.76 or later, so its rows ran with av 19.1. It
gets two threads and two batches in flight.
"""

import re
import sys
import time
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.datasets import BATCH_SIZE, FRAMES, Table
from benchmarks.turns import Work, compared, costs, side_by_side, speed
from pipeline.catalog.sources.folder import Videos
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.ahead import Ahead
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.clip_crop import ClipCrop
from pipeline.loading.collate.crops import CenterCrop
from pipeline.loading.loader.sampler_driven import SamplerDriven
from pipeline.runs.mapping_log import MappingLog
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule
from pipeline.video.prepare import Prepare

Batches = Generator[Any, None, None]


class Row(NamedTuple):
    against: str
    batches: Callable[[], Batches]  # without end
    cycle: int = 1  # the rounds over all videos after which its work repeats; 0 for the 4 rounds of a block
    note: Callable[[], str] = str


def run(options: Namespace) -> Table:
    rows = {name: row for name, row in _rows(options).items() if re.search(options.only, name)}
    round_steps = -(-options.count // BATCH_SIZE)
    first = {name: _first_batch_seconds(row) for name, row in rows.items()}
    works: dict[str, Work] = {name: partial(_cycles, row, round_steps) for name, row in rows.items()}
    timings = side_by_side(works, options.rounds, options.seconds)
    return [
        {
            "loader": name,
            "clips/s": speed(timings[name]),
            **costs(timings[name]),
            "first batch, s": first[name],
            "note": row.note(),
            "against": row.against,
            **compared(timings[name], timings.get(row.against, [])),
        }
        for name, row in rows.items()
    ]


def _rows(options: Namespace) -> dict[str, Row]:
    def builder(root: Path = options.root, cache: Cache | None = None, **keys: Any) -> BatchBuilder:
        sampler, collate = PerVideo(block=keys.pop("block", None)), keys.pop("collate", ClipCrop(size=options.size))
        catalog, clip = Videos(root=root, **keys).load(["all"])["all"], Dense(frames=FRAMES, stride=options.stride)
        return BatchBuilder(Schedule(catalog, sampler, clip, batch_size=BATCH_SIZE), collate, cache)

    def ours(*arguments: Any, **keys: Any) -> Callable[[], Batches]:
        return lambda: _ours(builder(*arguments, **keys), options)

    # A pass of 4 clips a video would keep 3 of each. A tenth of that holds the clips of a tenth of the videos.
    clip_gb, block = (FRAMES * 3 * options.size**2 + 2**15) / 1e9, options.count // 10 // BATCH_SIZE * BATCH_SIZE
    rows = {
        "uncached": Row("", ours()),
        "yuv": Row("uncached", ours(pixels="yuv")),
        "ahead, 4 clips": Row("uncached", ours(cache=Ahead(clips=4)), 4),
        "ahead, 16 clips": Row("uncached", ours(cache=Ahead(clips=16)), 16),
    }
    if block:
        tenth = Ahead(clips=4, memory_gb=0.3 * options.count * clip_gb)
        rows["blocks, a tenth of the store"] = Row("uncached", ours(cache=tenth, block=block), 0)
    for pixels in ("rgb", "yuv"):
        cache = Cache(dir=options.scratch / pixels)
        size = partial(lambda cache: f"{cache.recount() / 1e6:,.0f} MB", cache)
        against = "rgb cache" if pixels == "yuv" else ""
        rows[f"{pixels} cache"] = Row(against, ours(cache=cache, pixels=pixels, short_side=256), note=size)

    if find_spec("kohakuclip"):  # it has no random resized crop
        Prepare(source=options.root, destination=options.scratch / "prepared").run()
        centre = CenterCrop(size=options.size, center_fraction=1)
        for name, root in {"": options.root, ", prepared": options.scratch / "prepared"}.items():
            rows[f"KohakuClip{name}"] = Row("", partial(lambda root: _kohaku(builder(root), options), root))
            for pixels in ("rgb", "yuv"):
                rows[f"{pixels} centre{name}"] = Row(f"KohakuClip{name}", ours(root, pixels=pixels, collate=centre))
    return rows


def _ours(builder: BatchBuilder, options: Namespace) -> Batches:
    loader = SamplerDriven(num_workers=options.workers, timeout=0)
    with loader.open(builder, range(sys.maxsize)) as batches, MappingLog(options.scratch, "train", 0) as log:
        for batch in batches:
            log.write(batch.receipt)
            yield batch.inputs


def _kohaku(builder: BatchBuilder, options: Namespace) -> Batches:
    """The same frames of the same videos, with as many threads as Clipline has workers, and two batches in flight."""
    from kohakuclip import Reader

    reader = Reader([str(builder.catalog.root)], size=options.size, threads=options.workers, crop="center")
    waiting: deque[Any] = deque()
    for step in count():
        plan = builder.schedule[step]
        waiting.append(reader.submit(list(zip(plan.items.tolist(), plan.frames.tolist()))))
        if len(waiting) > 2:
            yield waiting.popleft().result()


def _first_batch_seconds(row: Row) -> float:
    with closing(row.batches()) as batches:
        began = time.perf_counter()
        next(batches)
        return time.perf_counter() - began


def _cycles(row: Row, round_steps: int) -> Generator[int, None, None]:
    cycle = row.cycle * round_steps or 4 * (round_steps // 10)
    with closing(row.batches()) as batches:
        for steps in chain([round_steps if row.cycle else cycle], repeat(cycle)):
            yield BATCH_SIZE * sum(1 for _ in islice(batches, steps))
