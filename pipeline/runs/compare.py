"""Finds the first step, clip and field where two mapping logs or replays differ. Ranks and workers are ignored."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pipeline.errors import UserError
from pipeline.plans import Receipt
from pipeline.runs.mapping_log import Step, read_steps

FIELDS = ("path", "frames", "label", "crop", "flip", "warp", "digest")


def first_difference(ours: Iterable[Step], theirs: Iterable[Step], names: tuple[str, str]) -> str | None:
    for a, b in zip_longest(ours, theirs):
        if a is None or b is None or a.step != b.step:
            step, name = min((logged.step, name) for logged, name in zip((a, b), names) if logged)
            return f"step {step}: only {name} has it"
        for slot, (one, other) in enumerate(zip(a.clips, b.clips)):
            if difference := _clip_difference(one, other):
                what, x, y = difference
                return f"step {a.step}, clip {slot} ({one['path']}): {what} is {x} in {names[0]}, {y} in {names[1]}"
        if len(a.clips) != len(b.clips):
            return f"step {a.step}: {len(a.clips)} clips in {names[0]}, {len(b.clips)} in {names[1]}"
    return None


def _clip_difference(one: dict[str, Any], other: dict[str, Any]) -> tuple[str, Any, Any] | None:
    """Returns the first property in which two clips differ, and its value in each."""
    for key in FIELDS:
        x, y = one.get(key, ""), other.get(key, "")
        # A compact line keeps the first half of a digest.
        if x != y and not (key == "digest" and x and y and x[:8] == y[:8] and len(x) != len(y)):
            return key, x, y
    ours, theirs = one.get("fields", {}), other.get("fields", {})
    if ours.keys() != theirs.keys():
        return "the list of other fields", list(ours), list(theirs)
    for name in ours:
        if difference := _clip_difference(ours[name], theirs[name]):
            return f'{difference[0]} of the field "{name}"', *difference[1:]
    return None


def diff_runs(a: Path, b: Path) -> str | None:
    """Describes the first difference between two runs' data, in training or validation. None means no difference."""
    for run in (a, b):
        if not any(next(read_steps(run, split), None) for split in ("train", "val")):
            raise UserError(f"{run} has no mapping log, so there is nothing to compare.")
    for split in ("train", "val"):
        if difference := first_difference(_consecutive_steps(a, split), _consecutive_steps(b, split), (str(a), str(b))):
            return f"{split} {difference}"
    return None


def _consecutive_steps(run: Path, split: str) -> Iterator[Step]:
    for number, step in enumerate(read_steps(run, split)):
        if step.step != number:
            raise UserError(f"The {split} log of {run} lacks step {number}, so the runs cannot be compared.")
        yield step


def replay_difference(logged: Iterable[Step], rebuilt: Iterable[Receipt]) -> str | None:
    """Compares each logged step with its rebuilt batch, and describes the first difference.

    None means no difference.
    """
    for step, receipt in zip(logged, rebuilt):
        again = Step(receipt.step, receipt.epoch, receipt.clips, receipt.dropped)
        if difference := first_difference([step], [again], ("the log", "the replay")):
            return difference
    return None
