"""Builds a network from a description of its batches, and fits a new one to the training data."""

import logging

import numpy as np
import torch
from torch import nn

from pipeline.errors import UserError
from pipeline.loading.batch_spec import BatchSpec, blank_batch
from pipeline.loading.builder import BatchBuilder
from pipeline.models.base import Model
from pipeline.models.network import Network
from pipeline.sampling.curricula.order import CurriculumOrder
from pipeline.seeding import derive
from pipeline.tasks.base import Task, outputs_of
from pipeline.training.methods.base import Method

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


def method_networks(method: Method, network: Network, spec: BatchSpec, *, seed: int) -> dict[str, nn.Module]:
    """Returns the method's networks by name. The first is the model's."""
    torch.manual_seed(derive(seed, "method"))
    networks = method.networks(network, spec)
    owner = type(method).__name__
    if not isinstance(networks, dict) or next(iter(networks.values()), None) is not network:
        raise UserError(f"{owner}.networks must return a dict whose first value is the network that it was given.")
    if method.validated not in (None, *networks):
        raise UserError(f'{owner}.validated is "{method.validated}", and its networks are {", ".join(networks)}.')
    return networks


def validated_name(method: Method, networks: dict[str, nn.Module]) -> str:
    return method.validated or next(iter(networks))


def new_network(model: Model, task: Task, builder: BatchBuilder, *, load_pretrained: bool = True) -> Network:
    """Builds the network that a new run starts with, and fits its normalisation to the training batches."""
    spec = describe_batches(task, builder)
    network = build_network(model, task, spec, seed=builder.schedule.seed, load_pretrained=load_pretrained)
    task.initialize(network, builder)
    _try_shapes(network, builder)
    if model.standardize and network.mean.ndim:
        network.standardize(builder.unshared()[0].inputs)
    if "lengths" in builder.fields and isinstance(network, Network) and network.train().holds_norms:
        log.info("Clips differ in length, so the batch norms keep their first statistics, and never see padding.")
        first = builder.unshared()[0]
        network.measure_norms(first.inputs, first["lengths"])
    if model.extra_inputs:
        _fit_extra_inputs(network, builder)
    model.initialize(network, builder)
    return network


def _fit_extra_inputs(network: Network, builder: BatchBuilder) -> None:
    """Standardises the extra inputs: a column over all the items, and any other field over the first batch."""
    columns = builder.catalog.columns
    for name, extra in zip(network.extra_names, network.extras):
        values = columns[name][np.arange(len(builder.catalog))] if name in columns else builder.unshared()[0][name]
        extra.fit(torch.as_tensor(values))  # type: ignore[operator]


@torch.no_grad()
def _try_shapes(network: Network, builder: BatchBuilder) -> None:
    """Runs a blank batch of each shape, so that a model that takes only one fails before the run begins."""
    order = builder.schedule.order
    is_curriculum = isinstance(order, CurriculumOrder)
    fix = (
        "list other shapes with curriculum=stages" if is_curriculum else "set sampler.area_of=null to keep collate.size"
    )
    steps_by_shape = {}
    for step in order.steps_of_largest_batches():
        clip, size = order.shape(step)
        frames = clip.longest if clip and is_curriculum else None
        if frames or size:
            steps_by_shape[frames, size] = step
    for step in steps_by_shape.values():
        batch = blank_batch(builder, step)
        if "lengths" in batch:
            batch["lengths"].fill_(batch.inputs.shape[1])
        try:
            outputs_of(network.eval(), batch)
        except (RuntimeError, ValueError, AssertionError, LookupError, UserError):
            what = f"{batch.inputs.shape[1]} frames" if is_curriculum else "frames"
            raise UserError(
                f"This model does not take {what} of {' x '.join(map(str, batch.inputs.shape[2:][-2:]))}, which some "
                f"batches have. Choose another model, turn off any model.standardize, or {fix}."
            ) from None
    network.train()
