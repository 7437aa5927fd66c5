"""`task=masked`, with the field `tube_mask` that says which patches are hidden."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import pydantic
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from pipeline.catalog.labels import Labels, NoLabels
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.models.network import Network
from pipeline.plans import BatchPlan
from pipeline.records import Catalog
from pipeline.seeding import derive, shuffled
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.evaluation import Results
from pipeline.tasks.feature_maps import Decoder, MapNetwork


class TubeMask(Field):
    """Says which patches are hidden, as bool `[B, H / patch, W / patch]`. The mask is the same for all frames of a
    clip. Every clip hides the same number of patches, with at least one hidden and one visible.
    """

    patch: pydantic.PositiveInt = 8  # the side of a patch, in pixels
    share: Annotated[float, pydantic.Field(gt=0, lt=1)] = 0.75  # the fraction of the patches that is hidden
    random: bool = True  # draws a new mask for every clip. If false, as in validation, an item's mask is fixed.

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        height, width = context.delivered_size
        if height % self.patch or width % self.patch or height * width == self.patch**2:
            raise UserError(f"fields.tube_mask.patch must cut frames of {height} x {width} into several whole patches.")
        return Request(np.dtype((bool, (height // self.patch, width // self.patch))))

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        count = out[0].size
        hidden = min(max(round(self.share * count), 1), count - 1)
        for row in clips.rows.tolist():
            draw = clips.first.at(row)
            seed = derive(draw.seed, "tube mask", draw.slot) if self.random else derive("tube mask", clips.item)
            out[row].flat = shuffled(np.arange(count), count, seed) < hidden
        return {}

    def validation(self) -> Field:
        return self.model_copy(update={"random": False})


STRIDE = 4  # each cell of the decoder predicts this many pixels along each side


class Masked(Task):
    """Learns without labels to reconstruct the patches that `fields=[tube_mask]` hides. It takes any backbone, which
    sees those patches as blank. You can then fine-tune the backbone with `model.weights=RUN`. `mse` is the error of the
    hidden pixels, on values from 0 to 1.
    """

    headline = ("mse",)
    learns_from_pixels = True
    goal = "mse"
    report_sections = ()

    width: PositiveInt = 32  # the channels of the decoder, which is thrown away afterwards

    def labels(self) -> Labels:
        return NoLabels()

    def output_size(self, catalog: Catalog) -> int:
        return 1

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if "tube_mask" not in spec.fields:
            raise UserError("task=masked needs to know which patches to hide. Add fields=[tube_mask].")
        return Painter(network, spec, self.width)

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Returns the error of the hidden pixels. The baseline fills each frame with its mean visible colour."""
        clips = batch.inputs / 255
        hidden = _pixels(batch["tube_mask"], clips)
        count = hidden.sum((1, 2, 3, 4)).clamp(min=1) * clips.shape[1] * clips.shape[2]
        guesses = outputs_of(network, batch) / 255, _mean_seen(clips, hidden)
        error, plain = (((guess - clips).square() * hidden).sum((1, 2, 3, 4)) / count for guess in guesses)
        return {"loss": error, "mse": error, "baseline_mse": plain, "scores": error[:, None]}

    def metrics(self, results: Results) -> dict[str, float]:
        return results.means

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        return {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        return ({"prediction": {"mse": error}} for (error,) in results.scores.tolist())

    def describe(self, prediction: Mapping[str, Any]) -> str:
        return f"mse {prediction['prediction']['mse']:.4g}"


class Painter(MapNetwork):
    """Reconstructs the whole clip, from 0 to 255. It learns each pixel's difference from the mean visible colour."""

    def __init__(self, plain: Network, spec: BatchSpec, width: int) -> None:
        super().__init__(plain, spec, finest_stride=STRIDE)
        self.takes = ("inputs", "tube_mask")
        self.head = Decoder(self.widths, 3 * STRIDE**2, width)

    def forward(self, inputs: Tensor, lengths: Tensor | None = None, **extras: Tensor) -> Tensor:
        count, frames, _, height, width = inputs.shape
        hidden = _pixels(extras["tube_mask"], inputs)
        maps = self.maps(torch.where(hidden, self.mean, inputs))
        # A backbone's maps may have fewer time steps than the clip has frames.
        times = torch.arange(frames, device=inputs.device)
        maps = [
            feature_map[:, :, times * feature_map.shape[2] // frames].transpose(1, 2).flatten(0, 1)
            for feature_map in maps
        ]
        drawn = nn.functional.pixel_shuffle(self.head(maps, [-(-height // STRIDE), -(-width // STRIDE)]), STRIDE)
        changes = drawn[..., :height, :width].unflatten(0, (count, frames)).float()
        return _mean_seen(inputs.float(), hidden) + self.std * changes


def _pixels(patches: Tensor, clips: Tensor) -> Tensor:
    """Expands a mask of patches to a mask of pixels, `[B, 1, 1, H, W]`."""
    side = clips.shape[-1] // patches.shape[-1]
    return patches.repeat_interleave(side, 1).repeat_interleave(side, 2)[:, None, None]


def _mean_seen(clips: Tensor, hidden: Tensor) -> Tensor:
    return (clips * ~hidden).sum((3, 4), keepdim=True) / (~hidden).sum((3, 4), keepdim=True)
