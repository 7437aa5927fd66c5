"""`model.extra_inputs`: a small network for each further field, whose output joins the backbone's before the head."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from pipeline.errors import UserError

WIDTH = 64
OCTAVES = 5


class ExtraInput(nn.Module):
    """Standardises a field's numbers, and marks those that are missing.

    A lone number also comes as sines and cosines of 1, 2, 4, 8 and 16 times itself. Two plain layers would take long to
    learn that hour 11 and hour 12 differ, while 0 and 23 do not.
    """

    mean: Tensor
    std: Tensor
    frequencies: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        size = math.prod(shape)
        # A date needs more digits than float32 has.
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("std", torch.ones(size, dtype=torch.float64))
        self.register_buffer("frequencies", 2.0 ** torch.arange(OCTAVES if size == 1 else 0))
        width = 2 * size + 2 * len(self.frequencies)
        self.layers = nn.Sequential(nn.Linear(width, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())

    def _rows(self, values: Tensor) -> Tensor:
        if math.prod(values.shape[1:]) != len(self.mean):
            raise UserError("model.extra_inputs: a field's shape varies. Use clip=dense or a CustomModel.")
        return values.reshape(-1, len(self.mean)).double()

    def fit(self, values: Tensor) -> None:
        rows = self._rows(values).nan_to_num(torch.nan, torch.nan, torch.nan)  # an infinity is left to the loss to name
        self.mean.copy_(rows.nanmean(0).nan_to_num())
        std = (rows - self.mean).square().nanmean(0).sqrt()
        self.std.copy_(torch.where(std > 0, std, 1))

    def forward(self, values: Tensor) -> Tensor:
        standard = ((self._rows(values) - self.mean) / self.std).float()
        missing = standard.isnan()
        parts = [standard.masked_fill(missing, 0), missing.float()]
        if len(self.frequencies):
            parts += [(parts[0] * self.frequencies).sin(), (parts[0] * self.frequencies).cos()]
        return self.layers(torch.cat(parts, dim=1))


def convolutions(*widths: int) -> list[nn.Module]:
    """Returns strided convolutions. They use group norm, so the gradients do not depend on the number of ranks."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Conv2d(before, after, 3, 2, padding=1), nn.GroupNorm(1, after), nn.ReLU()]
    return layers


class PictureInput(nn.Module):
    """Three convolutions over space and time, for another clip of uint8 `[B, T, 3, H, W]`."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in pairwise([3, WIDTH // 4, WIDTH // 2, WIDTH]):
            self.layers.extend([nn.Conv3d(before, after, 3, (1, 2, 2), padding=1), nn.GroupNorm(1, after), nn.ReLU()])

    def fit(self, values: Tensor) -> None:
        pass

    def forward(self, clips: Tensor) -> Tensor:
        return self.layers(clips.transpose(1, 2) / 64 - 2).mean((2, 3, 4))


class SoundInput(nn.Module):
    """Three convolutions on the log mel spectrogram of `[B, channels, samples]`.

    The transform is a plain convolution, because ONNX has no complex numbers.
    """

    WINDOW, HOP, BANDS = 512, 160, 48  # 32 ms in steps of 10, at 16,000 samples a second
    waves: Tensor
    bands: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        bins = torch.arange(self.WINDOW // 2 + 1)
        angles = 2 * math.pi * bins[:, None] * torch.arange(self.WINDOW) / self.WINDOW
        waves = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(self.WINDOW)
        self.register_buffer("waves", waves[:, None], persistent=False)
        mels = torch.log1p(bins / 22)  # bin 22 is the mel scale's 700 Hz
        places = mels / mels[-1] * (self.BANDS + 1) - 1
        self.register_buffer("bands", (1 - (places - torch.arange(self.BANDS)[:, None]).abs()).relu(), persistent=False)
        self.layers = nn.Sequential(*convolutions(shape[0], 16, 32, 64))
        self.last = nn.Sequential(nn.Linear(64 * self.BANDS // 8, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU())

    def fit(self, values: Tensor) -> None:
        pass

    def forward(self, sound: Tensor) -> Tensor:
        parts = nn.functional.conv1d(sound.flatten(0, 1)[:, None], self.waves, None, self.HOP, self.WINDOW // 2)
        power = parts.square().unflatten(1, (2, -1)).sum(1)
        spectrogram = torch.log10(self.bands @ power + 1e-4) / 2 + 2  # silence is 0
        maps = self.layers(spectrogram.unflatten(0, (-1, sound.shape[1])))
        return self.last(maps.amax(3).flatten(1))  # the maximum over time, so a sound's timing does not matter


def extra_input(kind: str, shape: tuple[int, ...]) -> nn.Module:
    if kind == "sound":
        return SoundInput(shape)
    is_cropped_video = kind == "pictures" and len(shape) == 4 and shape[1] == 3
    return PictureInput() if is_cropped_video else ExtraInput(shape)
