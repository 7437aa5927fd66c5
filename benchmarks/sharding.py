"""Each rank's peak memory under DDP and under FSDP, on the CPU, over a run with a validation and three checkpoints.

    torchrun --nproc-per-node=2 --master-addr=127.0.0.1 -m benchmarks.sharding parallel=fsdp

The model is 12 transformer layers of width 1,024, with 151 million parameters, trained with AdamW.
"""

import resource
import sys
import tempfile

from torch import nn

import pipeline
from pipeline.models.base import Model, Shape
from pipeline.training.world import World


class MeanRow(nn.Module):
    def forward(self, rows):
        return rows.mean(1)


class Large(Model):
    takes_video = False

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        layers = [nn.TransformerEncoderLayer(1024, 16, 4096, 0, batch_first=True, norm_first=True) for _ in range(12)]
        return nn.Sequential(nn.Linear(shape[1], 1024), *layers, MeanRow()), 1024


if __name__ == "__main__":
    sizes = ["batch_size=4", "epochs=2", "steps_per_epoch=2", "val_steps_per_epoch=1", "checkpoint_every=3"]
    job = ["data=generated", "collate=stack", "model=linear", "model._target_=benchmarks.sharding.Large", "device=cpu"]
    config = pipeline.compose(*job, *sizes, "loader.num_workers=0", "optimizer.lr=0.00001", *sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        summary = pipeline.train(config, f"{folder}/run")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"Rank {World.current().rank}: a peak of {peak:,.0f} MB, and a validation loss of {summary['val_loss']:.6f}")
