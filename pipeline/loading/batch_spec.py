"""A description of a run's batches, from which its network is built with no data at hand."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.loading.batch import PLURALS, Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.draft import Draft


@dataclass(frozen=True)
class FieldSpec:
    """Describes one clip's value in a field."""

    shape: tuple[int, ...]  # the shape, without the batch's axis
    dtype: str  # torch's name for the dtype, such as "uint8", or "object" for a text or a list
    kind: str = "numbers"  # says whether it holds "numbers", "pictures" or "sound"


@dataclass(frozen=True, kw_only=True)
class BatchSpec:
    """Describes the batches that a network is built for. A run records it, so it can be loaded without its data."""

    fields: Mapping[str, FieldSpec]  # every field of the first batch, by name, with clips at their longest
    input_shape: tuple[int, ...]  # the shape of the longest clip in `inputs`, at `collate.size`
    classes: list[str]  # the names of the classes, by class number
    outputs: int  # the width of the head, which the task's `output_size` gave
    cameras: tuple[str, ...] = ("inputs",)  # the fields that hold a camera's frames or depth, with the main one first
    size_varies: bool = False  # says whether the height and width differ between batches, as they may with buckets

    @classmethod
    def of(cls, builder: BatchBuilder, outputs: int) -> Self:
        """Describes a builder's batches. It reads no file."""
        catalog, order = builder.catalog, builder.schedule.order
        fields = {}
        for name, value in blank_batch(builder, order.own_step).fields.items():
            if isinstance(value, list):
                fields[name] = FieldSpec((), "object")
            else:
                kind = builder.fields[name].value_kind if name in builder.fields else "numbers"
                fields[name] = FieldSpec(tuple(value.shape[1:]), str(value.dtype).removeprefix("torch."), kind)
        other_cameras = [name for name, stream in catalog.streams.items() if stream.holds in ("pictures", "depth")]
        return cls(
            fields=fields,
            input_shape=_input_shape(builder),
            classes=catalog.classes,
            outputs=outputs,
            cameras=(catalog.main_name or "inputs", *other_cameras),
            size_varies=bool(order.shape(order.own_step).size),
        )

    def shapes(self, names: Iterable[str]) -> dict[str, tuple[int, ...]]:
        """Returns one clip's shape in each of these fields. It refuses a field that is absent, except "lengths"."""
        shapes = {}
        for name in names:
            if name in self.fields:
                shapes[name] = self.input_shape if name == "inputs" else self.fields[name].shape
            elif name != "lengths":
                raise UserError(f'The model takes "{name}", and a batch has only {", ".join(self.fields)}.')
        return shapes

    def to_record(self) -> dict[str, Any]:
        """Returns plain values for run.json, which has the classes already."""
        return {key: value for key, value in asdict(self).items() if key != "classes"}

    @classmethod
    def from_record(cls, values: Mapping[str, Any], classes: list[str]) -> Self:
        fields = {
            name: FieldSpec(tuple(field["shape"]), field["dtype"], field["kind"])
            for name, field in values["fields"].items()
        }
        return cls(
            fields=fields,
            input_shape=tuple(values["input_shape"]),
            classes=classes,
            outputs=values["outputs"],
            cameras=tuple(values["cameras"]),
            size_varies=values["size_varies"],
        )


def blank_batch(builder: BatchBuilder, step: int = 0) -> Batch:
    """Returns one clip of zeros in the shape of this step. It reads no file."""
    plan = builder.schedule.longest(step)
    draft = Draft(builder.share, plan, range(1), np.zeros)
    for array in draft.arrays.values():
        if array.dtype == object:
            array[0] = ""
    return Batch.of(draft.arrays, draft.finish(builder.flipped_labels))


def _input_shape(builder: BatchBuilder) -> tuple[int, ...]:
    frame = builder.layout
    if frame.names:  # rows with named parts
        frame = next(frame[part] for part in frame.names if PLURALS.get(part, part) == "inputs")
    return (int(builder.schedule.clip.longest), *frame.shape)
