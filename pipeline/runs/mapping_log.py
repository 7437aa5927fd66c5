"""Writes and reads `mappings/<split>/rank<N>.jsonl`: one line for each batch that a rank consumed."""

import base64
import heapq
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pipeline.common.files import cut_lines, json_line, read_json_lines, require_format
from pipeline.errors import UserError
from pipeline.plans import NO_LABEL, Receipt
from pipeline.runs.folder import Run

ONE_FIELD, SEVERAL_FIELDS = 1, 2  # the formats of a line. The second adds "fields" to each clip.


class Step(NamedTuple):
    """One global batch, put together from every rank's line."""

    step: int
    epoch: int
    clips: list[dict[str, Any]]
    dropped: list[dict[str, Any]]


class MappingLog:
    def __init__(self, run: Path, split: str, rank: int) -> None:
        self.path = Run(run).mapping_log(split, rank)

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.file = open(self.path, "ab")
        return self

    def __exit__(self, *error: object) -> None:
        self.file.close()

    def write(self, receipt: Receipt, **notes: Any) -> None:
        line: dict[str, Any] = {"step": receipt.step, "epoch": receipt.epoch, "rank": receipt.rank}
        line |= {"worker": receipt.worker, "format": SEVERAL_FIELDS if receipt.fields else ONE_FIELD}
        line |= {"rows": _rows(receipt)} if _is_rows(receipt) else {"clips": receipt.clips}
        self.file.write(json_line(line | notes | ({"dropped": receipt.dropped} if receipt.dropped else {})))
        self.file.flush()


def _is_rows(receipt: Receipt) -> bool:
    """Returns whether the batch fits the compact format: plain single rows of a few files, without labels."""
    plain = receipt.crops is None and not receipt.replaced and not receipt.fields and (receipt.labels == NO_LABEL).all()
    return bool(plain) and receipt.frames.shape[1] == 1 and len(receipt.paths) < len(receipt.items)


def _rows(receipt: Receipt) -> dict[str, Any]:
    items = sorted(receipt.paths)
    return {
        "paths": [receipt.paths[item] for item in items],
        "files": np.searchsorted(items, receipt.items),
        "frames": receipt.frames.ravel(),
        "digests": base64.b64encode((receipt.digests >> 32).astype(">u4").tobytes()).decode(),
    }


def _clips(line: dict[str, Any]) -> list[dict[str, Any]]:
    if not (rows := line.get("rows")):
        return line["clips"]
    digests = base64.b64decode(rows["digests"]).hex()
    plain = {"label": None, "crop": None, "flip": False}
    return [
        {"path": rows["paths"][file], "frames": [frame], **plain, "digest": digests[8 * i : 8 * i + 8]}
        for i, (file, frame) in enumerate(zip(rows["files"], rows["frames"]))
    ]


def _lines_by_step(run: Path, split: str) -> Iterator[tuple[int, list[dict[str, Any]]]]:
    logs = [_checked_lines(path) for path in Run(run).mapping_logs(split)]
    merged = heapq.merge(*logs, key=lambda line: (line["step"], line["rank"]))
    for step, lines in groupby(merged, lambda line: line["step"]):
        yield step, list(lines)


def _checked_lines(path: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(read_json_lines(path), 1):
        if not isinstance(line, dict) or not {"step", "epoch", "rank", "format"} <= line.keys():
            raise UserError(f"{path}, line {number}: this is not a batch's line, so the file is damaged.")
        if line["format"] != ONE_FIELD:
            require_format(line["format"], SEVERAL_FIELDS, path)
        yield line


def read_steps(run: Path, split: str = "train", start: int = 0) -> Iterator[Step]:
    """Yields the logged steps from `start` on. Each step combines the lines of all ranks."""
    for step, lines in _lines_by_step(run, split):
        if step >= start:
            clips = [clip for line in lines for clip in _clips(line)]
            yield Step(step, lines[0]["epoch"], clips, [clip for line in lines for clip in line.get("dropped", [])])


def first_gap(run: Path, split: str, steps: int, batch_length: Callable[[int], int] | None = None) -> int | None:
    """Returns the first of the steps from 0 to `steps - 1` that is not logged, or has the wrong number of clips."""
    logged = _lines_by_step(run, split)
    for step in range(steps):
        logged_step, lines = next(logged, (None, []))
        clips = sum(len(line["rows"]["frames"] if "rows" in line else line.get("clips", ())) for line in lines)
        dropped = sum(len(line.get("dropped", ())) for line in lines)
        if logged_step != step or (batch_length and clips + dropped != batch_length(step)):
            return step
    return None


def rewind(run: Path, split: str, step: int) -> None:
    """Removes what any rank logged from `step` on."""
    for path in Run(run).mapping_logs(split):
        cut_lines(path, lambda line: line["step"] < step)
