"""Builds the network for the batches of a builder, and fits its normalisation to them."""

import logging

import numpy as np
import torch

from pipeline.errors import UserError
from pipeline.loading.batch import PLURALS, Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.draft import Draft
from pipeline.models.base import Model, Shape
from pipeline.models.network import Network
from pipeline.seeding import derive
from pipeline.tasks.base import Task, outputs_of

log = logging.getLogger(__name__)


def build_network(model: Model, task: Task, builder: BatchBuilder, *, fresh: bool) -> Network:
    """Unless it is `fresh`, its weights are left to a checkpoint."""
    torch.manual_seed(derive(builder.schedule.seed, "weights"))
    outputs = task.output_size(builder.catalog)
    network = task.wrap_network(model_network(model, builder, outputs, fresh=fresh), builder, fresh=fresh)
    network.outputs = outputs  # both are set here, because a model of the user's may build a plain module
    network.trains_on_padding = False
    task.attach(network, builder, fresh=fresh)
    if fresh:
        if model.standardize and network.mean.ndim:
            network.standardize(builder.unshared()[0].inputs)
        if "lengths" in builder.fields and isinstance(network, Network) and network.train().holds_norms:
            log.info("Clips differ in length, so the batch norms keep their first statistics, and never see padding.")
            first = builder.unshared()[0]
            network.measure_norms(first.inputs, first["lengths"])
        if model.extra_inputs:
            fit_extra_inputs(network, builder)
        model.fit_to(network, builder.catalog)
        _try_sizes(network, builder)
    return network


def model_network(model: Model, builder: BatchBuilder, outputs: int, *, fresh: bool) -> Network:
    """As the model builds it, before a task has added to it."""
    shapes = field_shapes(model, builder)
    holds = {name: field.value_kind for name, field in builder.fields.items()}
    return model.network_for(shapes, outputs, fresh=fresh, holds=holds)


def field_shapes(model: Model, builder: BatchBuilder) -> dict[str, Shape]:
    """One clip's shape in each field that the model takes. That of the inputs is the longest clip's."""
    batch = blank_batch(builder)
    shapes = {}
    for name in model.takes_of(builder.catalog):
        if name not in batch and name != "lengths":
            raise UserError(f'The model takes "{name}", and a batch has only {", ".join(batch.fields)}.')
        if name in model.extra_inputs and isinstance(batch[name], list):
            raise UserError(f'model.extra_inputs: "{name}" is not numbers. Number its values, or write a CustomModel.')
        if name in batch:
            shapes[name] = () if isinstance(batch[name], list) else tuple(batch[name].shape[1:])
    return shapes | ({"inputs": input_shape(builder)} if "inputs" in shapes else {})


def blank_batch(builder: BatchBuilder, step: int = 0) -> Batch:
    """One clip of zeros in the shape of this step, for which nothing is read."""
    plan = builder.schedule.longest(step)
    draft = Draft(builder.share, plan, range(1), np.zeros)
    for array in draft.arrays.values():
        if array.dtype == object:
            array[0] = ""
    return Batch.of(draft.arrays, draft.finish(builder.flipped_labels))


def input_shape(builder: BatchBuilder) -> Shape:
    """Of the longest clip in `batch.inputs`."""
    frame = builder.layout
    if frame.names:  # rows with named parts
        frame = next(frame[part] for part in frame.names if PLURALS.get(part, part) == "inputs")
    return (builder.schedule.clip.longest, *frame.shape)


def fit_extra_inputs(network: Network, builder: BatchBuilder) -> None:
    """A column is standardised over all the items, and any other field over the first batch."""
    columns = builder.catalog.columns
    for name, extra in zip(network.extra_names, network.extras):
        values = columns[name][np.arange(len(builder.catalog))] if name in columns else builder.unshared()[0][name]
        extra.fit(torch.as_tensor(values))  # type: ignore[operator]


@torch.no_grad()
def _try_sizes(network: Network, builder: BatchBuilder) -> None:
    """Where batches differ in size, a model that takes only one is refused before the run begins."""
    order = builder.schedule.order
    steps_by_size = {order.shape(step).size: step for step in order.largest_steps()}
    for size, step in steps_by_size.items():
        if not size:
            continue
        batch = blank_batch(builder, step)
        if "lengths" in batch:
            batch["lengths"].fill_(batch.inputs.shape[1])
        try:
            outputs_of(network.eval(), batch)
        except (RuntimeError, ValueError, AssertionError, UserError):
            raise UserError(
                f"This model does not take frames of {size[0]} x {size[1]}, which some batches have. "
                "Choose a convolutional one, or set sampler.area_of=null to keep collate.size."
            ) from None
    network.train()
