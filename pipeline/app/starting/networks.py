"""Builds the networks that a job trains."""

from torch import nn

from pipeline.app.job import Job
from pipeline.loading.builder import BatchBuilder
from pipeline.training.networks import build_network, describe_batches, method_networks, new_network


def job_networks(
    job: Job, builder: BatchBuilder, *, fitted: bool = False, pretrained: bool = False
) -> dict[str, nn.Module]:
    """Returns the method's networks by name. By default, weights and normalisation are left to a checkpoint."""
    spec = describe_batches(job.task, builder)
    if fitted:
        network = new_network(job.model, job.task, builder, load_pretrained=pretrained)
    else:
        network = build_network(job.model, job.task, spec, seed=job.seed).train()
    return method_networks(job.method, network, spec, seed=job.seed)
