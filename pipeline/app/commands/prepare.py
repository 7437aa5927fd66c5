"""Writes a copy of a folder that is quick to decode."""

import logging
from argparse import ArgumentParser
from typing import Any

from pydantic import ValidationError

from pipeline.app.arguments import user_path
from pipeline.catalog.metadata import copy_metadata
from pipeline.errors import UserError
from pipeline.settings import describe_invalid
from pipeline.video.prepare import Prepare

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=user_path, help="the folder to copy")
    parser.add_argument("destination", type=user_path, help="the copy; the same command goes on after an interruption")
    parser.add_argument("--short-side", type=int, default=256, help="a cap in pixels, or 0 for none (default: 256)")
    parser.add_argument("--crf", type=float, default=20, help="x264 quality: lower is better (default: 20)")
    parser.add_argument("--fps", type=float, help="the rate of folders of frames (default: 30)")
    parser.add_argument("--pattern", help="a pattern for the names of their images (default: as for data=frames)")
    parser.add_argument("--bit-depth", type=int, help="the bits in use, if they are 16-bit PNG files")
    parser.add_argument("--workers", type=int, help="processes, which do not change the copy (default: one a core)")
    parser.set_defaults(function=prepare)


def prepare(short_side: int, **options: Any) -> None:
    """Copies videos. Given an option for frames, or a source with no videos, it copies folders of frames."""
    given = {key: options.pop(key, None) for key in ("fps", "pattern", "bit_depth")}
    for_frames = {key: value for key, value in given.items() if value is not None}
    try:
        job = Prepare(short_side=short_side or None, **options)
        if for_frames or (job.source.is_dir() and not job.reader().find(job.source)):
            from pipeline.images.prepare import PrepareFrames

            job = PrepareFrames.model_validate(dict(job) | for_frames)
        results = job.run()
        copy_metadata(job.source, job.destination)
    except ValidationError as error:
        raise UserError(describe_invalid(error, "--").replace("_", "-")) from None
    if done := [video for video in results if not video.failure]:
        before, after = sum(video.source_bytes for video in done) / 1e6, sum(video.bytes for video in done) / 1e6
        worst = min(done, key=lambda video: video.psnr)
        log.info(
            f"{len(done):,} videos ({sum(video.reused for video in done):,} done before): {before:,.1f} MB became "
            f"{after:,.1f} MB. PSNR: mean {sum(video.psnr for video in done) / len(done):.1f} dB, "
            f"lowest {worst.psnr:.1f} dB ({worst.path})."
        )
    if failures := [f"{video.path}: {video.failure}" for video in results if video.failure]:
        raise UserError("\n".join([f"{len(failures):,} videos are unusable, and were left out:", *failures]))
