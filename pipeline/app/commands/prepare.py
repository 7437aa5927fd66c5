"""The commands that need neither a config nor torch."""

import logging
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipeline.errors import UserError
from pipeline.runs.compare import diff_runs
from pipeline.runs.folder import Run
from pipeline.settings import describe_invalid
from pipeline.video.prepare import Prepare

log = logging.getLogger(__name__)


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
    except ValidationError as error:
        raise UserError(describe_invalid(error, "--").replace("_", "-")) from None
    if done := [each for each in results if not each.failure]:
        before, after = sum(each.source_bytes for each in done) / 1e6, sum(each.bytes for each in done) / 1e6
        worst = min(done, key=lambda each: each.psnr)
        log.info(
            f"{len(done):,} videos ({sum(each.reused for each in done):,} done before): {before:,.1f} MB became "
            f"{after:,.1f} MB. PSNR: mean {sum(each.psnr for each in done) / len(done):.1f} dB, "
            f"lowest {worst.psnr:.1f} dB ({worst.path})."
        )
    if failures := [f"{each.path}: {each.failure}" for each in results if each.failure]:
        raise UserError("\n".join([f"{len(failures):,} videos are unusable, and were left out:", *failures]))


def diff(run_a: Path, run_b: Path) -> None:
    for run in (run_a, run_b):
        Run(run).read_record()
    if found := diff_runs(run_a, run_b):
        raise SystemExit(f"The runs differ at {found}.")
    log.info("Both runs were given the same data at every step.")


def report(folder: Path) -> None:
    from pipeline.reporting.report import write_report  # imports matplotlib

    log.info(write_report(folder))
