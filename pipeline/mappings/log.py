"""Writes and reads `mappings/<split>/rank<N>.jsonl`: one line for each batch that a rank consumed."""

import base64
import heapq
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pipeline.files import cut_lines, json_line, read_json_lines, require_format
from pipeline.records import NO_LABEL, Receipt

FORMAT = 1


class Step(NamedTuple):
    """One global batch, put together from every rank's line."""

    step: int
    epoch: int
    clips: list[dict[str, Any]]
    dropped: list[dict[str, Any]]


class MappingLog:
    def __init__(self, run: Path, split: str, rank: int) -> None:
        self.path = run / "mappings" / split / f"rank{rank}.jsonl"

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.file = open(self.path, "ab")
        return self

    def __exit__(self, *error: object) -> None:
        self.file.close()

    def write(self, receipt: Receipt) -> None:
        line: dict[str, Any] = {"step": receipt.step, "epoch": receipt.epoch, "rank": receipt.rank}
        line |= {"worker": receipt.worker, "format": FORMAT}
        line |= {"rows": _rows(receipt)} if _is_rows(receipt) else {"clips": receipt.clips}
        self.file.write(json_line(line | ({"dropped": receipt.dropped} if receipt.dropped else {})))
        self.file.flush()


def _is_rows(receipt: Receipt) -> bool:
    """Whether these are many single rows of a few files, with nothing else to say of them."""
    plain = receipt.crops is None and not receipt.replaced and (receipt.labels == NO_LABEL).all()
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
    digests, plain = base64.b64decode(rows["digests"]).hex(), {"label": None, "crop": None, "flip": False}
    return [
        {"path": rows["paths"][file], "frames": [frame], **plain, "digest": digests[8 * i : 8 * i + 8]}
        for i, (file, frame) in enumerate(zip(rows["files"], rows["frames"]))
    ]


def read_steps(run: Path, split: str = "train", start: int = 0) -> Iterator[Step]:
    """The logged steps from `start` on, however many ranks wrote each."""
    folder = Path(run, "mappings", split)
    logs = [read_json_lines(path) for path in folder.glob("*.jsonl")]
    merged = heapq.merge(*logs, key=lambda line: (line["step"], line["rank"]))
    for step, group in groupby(merged, lambda line: line["step"]):
        if step >= start:
            lines = list(group)
            require_format(max(line["format"] for line in lines), FORMAT, folder)
            clips = [clip for line in lines for clip in _clips(line)]
            yield Step(step, lines[0]["epoch"], clips, [clip for line in lines for clip in line.get("dropped", [])])


def rewind(run: Path, split: str, step: int) -> None:
    """Removes what any rank logged from `step` on."""
    for path in (run / "mappings" / split).glob("*.jsonl"):
        cut_lines(path, lambda line: line["step"] < step)
