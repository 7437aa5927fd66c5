"""Builds the networks that a job trains."""

from torch import nn

from pipeline.app.job import Job
from pipeline.loading.builder import BatchBuilder
from pipeline.training.networks import build_network, describe_batches, method_networks, new_network, try_shapes


def job_networks(job: Job, builder: BatchBuilder, *, is_new: bool) -> dict[str, nn.Module]:
    """Returns the method's networks by name. Unless they are new, their weights are left to a checkpoint."""
    spec = describe_batches(job.task, builder)
    if is_new:
        network = new_network(job.model, job.task, builder)
    else:
        network = build_network(job.model, job.task, spec, seed=job.seed)
        try_shapes(network, builder)
    return method_networks(job.method, network, spec, seed=job.seed)
