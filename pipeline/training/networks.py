"""Builds a network from a description of its batches, and fits a new one to the training data."""

import logging

import numpy as np
import torch

from pipeline.errors import UserError
from pipeline.loading.batch_spec import BatchSpec, blank_batch
from pipeline.loading.builder import BatchBuilder
from pipeline.models.base import Model
from pipeline.models.network import Network
from pipeline.seeding import derive
from pipeline.tasks.base import Task, outputs_of

log = logging.getLogger(__name__)


def describe_batches(task: Task, builder: BatchBuilder) -> BatchSpec:
    return BatchSpec.of(builder, task.output_size(builder.catalog))


def build_network(model: Model, task: Task, spec: BatchSpec, *, seed: int, load_pretrained: bool = False) -> Network:
    """Builds the model's network with the task's additions. By default its weights are left to a checkpoint."""
    torch.manual_seed(derive(seed, "weights"))
    network = task.build_network(model.build_network(spec, load_pretrained=load_pretrained), spec)
    network.outputs = spec.outputs  # set both here, because a user's model may build a plain module
    network.trains_on_padding = False
    return network


def new_network(model: Model, task: Task, builder: BatchBuilder) -> Network:
    """Builds the network that a new run starts with, and fits its normalisation to the training batches."""
    spec = describe_batches(task, builder)
    network = build_network(model, task, spec, seed=builder.schedule.seed, load_pretrained=True)
    task.initialize(network, builder)
    if model.standardize and network.mean.ndim:
        network.standardize(builder.unshared()[0].inputs)
    if "lengths" in builder.fields and isinstance(network, Network) and network.train().holds_norms:
        log.info("Clips differ in length, so the batch norms keep their first statistics, and never see padding.")
        first = builder.unshared()[0]
        network.measure_norms(first.inputs, first["lengths"])
    if model.extra_inputs:
        _fit_extra_inputs(network, builder)
    model.initialize(network, builder)
    _try_sizes(network, builder)
    return network


def _fit_extra_inputs(network: Network, builder: BatchBuilder) -> None:
    """Standardises the extra inputs: a column over all the items, and any other field over the first batch."""
    columns = builder.catalog.columns
    for name, extra in zip(network.extra_names, network.extras):
        values = columns[name][np.arange(len(builder.catalog))] if name in columns else builder.unshared()[0][name]
        extra.fit(torch.as_tensor(values))  # type: ignore[operator]


@torch.no_grad()
def _try_sizes(network: Network, builder: BatchBuilder) -> None:
    """Runs a blank batch of each frame size, so that a model that takes only one size fails before the run begins."""
    order = builder.schedule.order
    steps_by_size = {order.shape(step).size: step for step in order.steps_of_largest_batches()}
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
