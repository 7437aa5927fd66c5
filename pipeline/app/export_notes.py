"""Describes an exported model for programs without Clipline: how to make its input, and how to read its output.

It finds both by running the network on a synthetic batch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.app.trained import Trained
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.collate.base import Collate, Draw
from pipeline.loading.collate.crop import Crop
from pipeline.models.network import Network
from pipeline.plans import Receipt
from pipeline.settings import Settings
from pipeline.tasks.base import outputs_of

FORMAT = 1
EXAMPLE = (360, 1000)  # the height and width of a frame, in a shape that no crop is likely to share
EXAMPLE_CLIPS = 3
MOST_EXAMPLE_FRAMES = 16  # the limit for a whole item. The exported file takes any length.
BLOCKS = 8  # the blocks along each axis of a synthetic picture
TO_SCORES: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda outputs: outputs,
    "softmax": lambda outputs: outputs.softmax(1),
    "sigmoid": torch.sigmoid,
    "l2_normalize": torch.nn.functional.normalize,
}


def example_batch(trained: Trained, spec: BatchSpec, network: Network, *, frames_vary: bool) -> Batch:
    """Returns a synthetic batch like the run's. Its values have the usual scale, so that the scores do not saturate."""
    trained_frames = frames = spec.fields["inputs"].shape[0]
    if "lengths" in spec.fields:  # whole items. The length is even, because some models take frames in pairs.
        frames = max(min(spec.input_shape[0], MOST_EXAMPLE_FRAMES) // 2 * 2, 2)
    elif frames_vary:
        frames = trained.batching.clip.longest
    generator = torch.Generator().manual_seed(0)
    columns = trained.example_columns
    fields: dict[str, Any] = {}
    for name, field in spec.fields.items():
        if field.dtype == "object":
            fields[name] = [columns.get(name, {}).get("value", "")] * EXAMPLE_CLIPS
            continue
        dtype = getattr(torch, field.dtype)
        shape = [EXAMPLE_CLIPS, *field.shape]
        if name == "inputs" or (field.kind == "pictures" and field.shape[0] == trained_frames):
            shape[1] = frames
        if "numbers" in columns.get(name, {}):
            values = torch.tensor(columns[name]["numbers"], dtype=torch.float64).expand(shape)
        elif name == "lengths":
            values = torch.full(shape, frames)
        elif dtype == torch.uint8:
            values = _random_blocks(shape, generator)
        elif name == "inputs" and isinstance(network, Network) and network.mean.ndim:
            values = network.mean + network.std * torch.randn(shape, generator=generator)
        else:
            values = torch.rand(shape, generator=generator) if dtype.is_floating_point else torch.zeros(shape)
        fields[name] = values.to(dtype).contiguous()
    return Batch.from_fields(fields, _example_receipt(frames))


def _random_blocks(shape: list[int], generator: torch.Generator) -> Tensor:
    """Returns blocks of random values. Fine noise would look grey to a model, and give all clips the same outputs."""
    blocks = torch.randint(256, [min(size, BLOCKS) for size in shape], generator=generator, dtype=torch.uint8)
    for axis, size in enumerate(shape):
        blocks = blocks.index_select(axis, torch.arange(size) * blocks.shape[axis] // size)
    return blocks


def _example_receipt(frames: int) -> Receipt:
    items = np.arange(EXAMPLE_CLIPS)
    return Receipt(
        step=0,
        epoch=0,
        rank=0,
        worker=None,
        paths=dict.fromkeys(items.tolist(), "example"),
        items=items,
        labels=np.zeros_like(items),
        frames=np.tile(np.arange(frames), (EXAMPLE_CLIPS, 1)),
        padded=np.zeros(EXAMPLE_CLIPS, bool),
        digests=np.zeros(EXAMPLE_CLIPS, np.uint64),
    )


def describe(
    trained: Trained, collate: Collate, network: Network, batch: Batch, fields: dict[str, Tensor], free: dict[int, str]
) -> dict[str, Any]:
    """Returns the content of the JSON file beside an exported model. docs/export.md explains each key."""
    job = trained.job
    outputs = outputs_of(network, batch)
    if not isinstance(outputs, Tensor):
        raise UserError("This model gives something other than one tensor, so it cannot be exported.")
    extras = [_tensor(name, tensor, {0: "batch"}) for name, tensor in fields.items() if name != "inputs"]
    collating = _crop(collate) if isinstance(collate, Crop) else _keys(collate)
    preprocessing: dict[str, Any] = {"reader": _keys(job.data.reader()), "clip": _clip(trained), "collate": collating}
    example = trained.run.read_record().get("example", {})
    if streams := example.get("streams"):
        preprocessing["frames_a_second"] = example["rate"]
        preprocessing["names"] = {name: stream["names"] for name, stream in streams.items() if stream["names"]}
        preprocessing["fields"] = {name: _keys(field) for name, field in job.fields.items() if name in fields}
    if "height" in free.values():
        how = "Give each video the nearest of `ratios`, or of their inverses, at about the area of `area_of`."
        preprocessing["buckets"] = _keys(job.batching().sampler) | {"how": how}
    return {
        "format": FORMAT,
        "classes": trained.classes,
        "input": _tensor("inputs", fields["inputs"], free) if "inputs" in fields else None,
        "extra_inputs": extras,
        "preprocessing": preprocessing,
        "output": _tensor("outputs", outputs, {0: "batch"}),
        "scores": _to_scores(outputs, job.task.step(network, batch).get("scores")),
        "task": _keys(job.task),
        "checkpoint": {"name": trained.checkpoint.name, "step": trained.state.get("step")},
    }


def _tensor(name: str, example: Tensor, free: dict[int, str]) -> dict[str, Any]:
    shape = [free.get(axis, size) for axis, size in enumerate(example.shape)]
    return {"name": name, "dtype": str(example.dtype).removeprefix("torch."), "shape": shape}


def _keys(settings: Settings) -> dict[str, Any]:
    return {"kind": type(settings).__name__, **settings.model_dump(mode="json")}


def _clip(trained: Trained) -> dict[str, Any]:
    clip = trained.batching.clip
    return _keys(clip) | ({"how": clip.how_to_take} if "how_to_take" in vars(type(clip)) else {})


def _crop(collate: Crop) -> dict[str, Any]:
    """Describes what `Crop.copy_clip` does in validation, where nothing is flipped or transformed, with an example."""
    white = np.full((1, *EXAMPLE, 3), 255, np.uint8)
    out = np.empty((1, 3, *collate.shape), np.uint8)
    box = collate.copy_clip(list(white), out, Draw(0, 0, white.shape[1:])).crop
    keys: dict[str, Any] = {"kind": type(collate).__name__, "size": list(collate.shape)}
    if collate.with_crops(1):
        keys["box"] = "The centre: `center_fraction` of each side of the largest box that has the shape of `size`."
        keys["center_fraction"] = collate.center_fraction
    else:
        keys["box"] = "The whole frame." if box == (0, 0, *EXAMPLE) else "That of the run's own collate function."
    fit = "Stretch the box to `size`" if out.all() else "Fit the box into the middle of `size`, between black bars"
    return keys | {
        "example": {"frame": list(EXAMPLE), "box": dict(zip(("top", "left", "height", "width"), box))},
        "resize": f"{fit}: bilinear, antialiased, on uint8.",
        "pixels": "RGB from 0 to 255, upright as a player shows them. The model normalises them itself.",
    }


def _to_scores(outputs: Tensor, scores: Tensor | None) -> str | None:
    """Returns the name of the function that turns the outputs into the task's scores, or None if none does.

    If the task scores several clips per sample, the scores of `inputs` come first.
    """
    if scores is None:  # the task scores no whole items, so it uses the outputs as they are
        return "identity"
    if scores.ndim == outputs.ndim + 1:
        scores = scores[:, 0]
    for name, function in TO_SCORES.items():
        if scores.shape == outputs.shape and torch.allclose(function(outputs), scores.float(), atol=1e-5):
            return name
    return None
