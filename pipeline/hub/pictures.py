"""Finds out what a model's processor does to frames by running it on test images.

Each processor has its own keys for these settings, so they cannot simply be read.
"""

from typing import Any

import numpy as np

PROBE = (64, 128)  # twice as wide as it is high, so that a crop and a stretch differ


def read_processor(processor: Any, *, takes_video: bool) -> dict[str, Any] | None:
    """Returns the processor's size, resizing, mean and standard deviation, or None if it outputs patches."""
    down, across = np.indices(PROBE) * 255 // (np.array(PROBE) - 1)[:, None, None]
    ramps = np.stack([across, down, down], axis=-1)
    frames = np.stack([np.zeros_like(ramps), np.full_like(ramps, 255), ramps]).astype(np.uint8)
    options = {"do_sample_frames": False} if takes_video else {}
    output = processor(frames if takes_video else list(frames), return_tensors="pt", **options)
    pixels = output.get("pixel_values_videos", output.get("pixel_values"))
    if pixels is None or pixels.ndim < 4 or pixels.shape[-3] != 3 or pixels.shape[:-3].numel() != len(frames):
        return None
    black, white, ramp = pixels.flatten(0, -4).double()
    height, width = black.shape[1:]
    size = min(height, width)
    black, white = black[:, size // 2, size // 2], white[:, size // 2, size // 2]
    std = 1 / (white - black)
    # A processor that stretches the frame keeps as much of the horizontal ramp as of the vertical one. Both are
    # measured over the middle half of the result.
    seen_across = (ramp[0, height // 2, 3 * width // 4] - ramp[0, height // 2, width // 4]) * std[0]
    seen_down = (ramp[1, 3 * height // 4, width // 2] - ramp[1, height // 4, width // 2]) * std[1]
    return {
        "size": size,
        "center_fraction": round(_center_fraction(processor, size), 6),
        "whole_frame": height == width and bool(0.75 < seen_across / seen_down < 1.25) and bool(seen_down < 0.75),
        "mean": (-black * std).round(decimals=6).tolist(),
        "std": std.round(decimals=6).tolist(),
    }


def _center_fraction(processor: Any, size: int) -> float:
    if getattr(processor, "crop_pct", None) and size < 384:  # the processor of ResNet and ConvNeXt
        return processor.crop_pct
    if processor.do_center_crop and processor.do_resize:
        return min(size / (processor.size.get("shortest_edge") or processor.size["height"]), 1.0)
    return 1.0
