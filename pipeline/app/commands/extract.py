"""Writes each item's features, from a pretrained model or a run.

Each rank takes whole items, and writes its own files.
"""

import logging
import shlex
from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from tqdm import tqdm

from pipeline.app.arguments import add_checkpoint, add_overrides, count, user_path
from pipeline.app.config import compose, resolved
from pipeline.app.job import Job
from pipeline.app.trained import Trained
from pipeline.catalog.features import RECORD, SUFFIX, feature_name
from pipeline.catalog.items import Item, make_catalog, usable_items
from pipeline.catalog.labels import NoLabels
from pipeline.catalog.sources.base import Source
from pipeline.common.files import atomic, printable, read_json, write_json
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.models.earlier_run import take_backbone
from pipeline.runs.identity import settings_differences
from pipeline.sampling.clips.segments import Segments
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.sampling.samplers.base import Views
from pipeline.seeding import derive
from pipeline.storage.folders import find_files
from pipeline.tasks.base import outputs_of
from pipeline.training.learner import Runner, input_shape
from pipeline.training.world import World

log = logging.getLogger(__name__)
FORMAT = 1


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=user_path)
    add_overrides(parser)
    # Not "--run", which torchrun would take for its own --run-path.
    parser.add_argument("--from", dest="run", type=user_path, help="take the model and all settings from this run")
    add_checkpoint(parser)
    clips = parser.add_mutually_exclusive_group()
    clips.add_argument("--views", type=count, default=1, help="write the mean of this many clips (default: 1)")
    clips.add_argument("--every", type=int, metavar="FRAMES", help="write a row for a clip every so many frames")
    parser.set_defaults(function=extract)


def extract(
    folder: Path, overrides: list[str], run: Path | None, checkpoint: str | None, views: int, every: int | None
) -> None:
    if checkpoint and not run:
        raise UserError("--checkpoint names one of a run's checkpoints. Add --from RUN.")
    world = World.current()
    trained = Trained(run, checkpoint, overrides) if run else None
    job = trained.job if trained else world.in_turn(lambda: Job.of(resolved(compose(*overrides))))
    job = _for_extracting(job, views, every)
    items = world.in_turn(lambda: _items(job.data))
    whole = _builder(job, items)
    if short := len(whole.schedule.short_items):
        log.warning(f"{short:,} items are shorter than the clip (clip.short={job.clip.short}).")
    items = [items[number] for number in whole.schedule.items]

    runner = world.in_turn(lambda: _runner(job, whole, trained, world))
    settings = _settings(job, runner) | {"--views": views, "--every": every}
    waiting = world.first(lambda: _take_folder(folder, settings, items))
    log.info(f"{len(items):,} items, of which {len(items) - len(waiting):,} were done before.")
    share = [items[number] for number in waiting[world.rank :: world.size]]

    written = set()
    if share:
        features = _features(job, _builder(job, share), runner)
        for number, rows in tqdm(features, "Extracting", len(share), unit="item", disable=world.rank > 0):
            if np.isfinite(rows).all():
                with atomic(folder / feature_name(share[number].entry)) as partial, open(partial, "wb") as file:
                    np.save(file, rows if every else rows.mean(0))
                written.add(number)
    failed = [item.entry.path for number, item in enumerate(share) if number not in written]
    if failures := sorted(printable(path) for part in world.gather(failed) for path in part):
        heading = f"{len(failures):,} items have a damaged clip or features that are not finite, and were left out:"
        raise UserError("\n".join([heading, *failures]))
    log.info(f"Done. To train on them: experiment=descriptors data.root={shlex.quote(str(folder))}")


def _for_extracting(job: Job, views: int, every: int | None) -> Job:
    """Validation's clips and crops, an item at a time."""
    if not job.model.trains:
        raise UserError("model=none has no features. Choose a model, such as model=huggingface, or add --from RUN.")
    if every is not None and (every < 1 or isinstance(job.clip, Segments)):
        raise UserError("--every needs 1 frame or more, and clips that move along the item: clip=dense.")
    sampler = AllWindows(start_every=every, shuffle=False) if every else Views(views=views)
    fields = {name: field for name, field in job.fields.items() if name == "lengths"}
    job = job.model_copy(update={"sampler": Views(), "fields": fields}).for_validation()
    return job.model_copy(update={"sampler": sampler, "steps_per_epoch": None})


def _items(data: Source) -> list[Item]:
    """Those of every split, each once, whatever their labels."""
    plain: dict[str, Any] = {"label": None, **({"start": None, "end": None} if data.labels.rows_are_marks else {})}
    data = data.model_copy(update={"labels": NoLabels()})
    root, reader = data.folder(), data.reader()
    listed = [entry._replace(**plain) for entry in data.listing(root)[0]]
    entries = list({feature_name(entry): entry for entry in listed}.values())
    if not entries:
        raise UserError(f"data.root: {root} has no files ending in {' '.join(reader.suffixes)}.")
    verdicts = data.verdicts(root, [entry.path for entry in entries])
    items, excluded = usable_items(entries, verdicts, reader)
    if excluded:
        log.warning(data.judge(excluded, len(entries)))
    return items


def _builder(job: Job, items: list[Item]) -> BatchBuilder:
    return job.build_on(make_catalog(job.data.folder(), job.data.reader(), [], items), World())


def _runner(job: Job, builder: BatchBuilder, trained: Trained | None, world: World) -> Runner:
    """The network without its head."""
    torch.manual_seed(derive(job.seed, "weights"))
    network = job.model.build(input_shape(builder), 1, fresh=not trained)
    if trained:
        take_backbone(network, trained.state, trained.checkpoint)
    elif not job.model.weights and not getattr(job.model, "pretrained", False):
        log.warning("This model's weights are random. For useful features, choose a pretrained one, or add --from RUN.")
    network.head = torch.nn.Identity()
    return job.runner(network.eval(), world)


def _settings(job: Job, runner: Runner) -> dict[str, Any]:
    """All that decides an item's features."""
    digest = xxhash.xxh3_64()
    for tensor in runner.network.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    settings = {"data.root": printable(str(job.data.folder().resolve())), "autocast": runner.autocast}
    no_effect = {"weights", "compile", "dropout", "freeze", "expects", "architecture"}
    for group, part in {
        "model": job.model,
        "clip": job.clip,
        "collate": job.collate,
        "data": job.data.reader(),
    }.items():
        keys = part.model_dump(mode="json", exclude=no_effect)
        settings |= {group: type(part).__name__} | {f"{group}.{key}": value for key, value in keys.items()}
    return settings | {"the digest of the weights and the normalisation": digest.hexdigest()}


def _take_folder(folder: Path, settings: dict[str, Any], items: list[Item]) -> list[int]:
    """Records what the folder's features are made from, and returns the items that have none yet."""
    known = _fingerprints(folder, settings)
    names = [feature_name(item.entry) for item in items]
    for name, item in zip(names, items):
        if known.get(printable(name), item.stored.fingerprint) != item.stored.fingerprint:
            (folder / name).unlink(missing_ok=True)  # its video has changed
        known[printable(name)] = item.stored.fingerprint
    write_json(folder / RECORD, {"format": FORMAT, "settings": settings, "fingerprints": known})
    return [number for number, name in enumerate(names) if not (folder / name).exists()]


def _fingerprints(folder: Path, settings: dict[str, Any]) -> dict[str, str]:
    """Of the video behind each file in the folder. Raises if those files were made in any other way."""
    if not folder.exists() or not find_files(folder, [SUFFIX]):
        return {}
    if not (folder / RECORD).exists():
        raise UserError(f"{folder} holds {SUFFIX} files that clipline extract did not write. Choose another folder.")
    record = read_json(folder / RECORD, FORMAT)
    if differences := "; ".join(settings_differences(record["settings"], settings)):
        raise UserError(f"{folder} holds other features: {differences}.\nUndo that, or choose another folder.")
    return record["fingerprints"]


def _features(job: Job, builder: BatchBuilder, runner: Runner) -> Iterator[tuple[int, np.ndarray]]:
    """Each item that has no damaged clip, with a row for each of its clips."""
    damaged: set[int] = set()
    for item, group in groupby(_clip_features(job, builder, runner, damaged), itemgetter(0)):
        rows = np.stack([row for _, row in group])
        if item not in damaged:
            yield item, rows


def _clip_features(
    job: Job, builder: BatchBuilder, runner: Runner, damaged: set[int]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each clip's item and features, in order. An item is added to `damaged` before any later item's clips come."""
    job.cache.recount()
    with job.loader.open(builder, range(builder.schedule.steps_per_pass)) as batches:
        for batch in batches:
            planned = builder.schedule[batch.receipt.step].items
            damaged.update(int(planned[clip["slot"]]) for clip in batch.receipt.dropped)
            for part in batch.to(runner.device).split(runner.accumulate):
                try:
                    with torch.no_grad(), runner.precision():
                        features = outputs_of(runner.network, part)
                except torch.OutOfMemoryError:
                    raise UserError("The GPU is out of memory. Lower batch_size, and run this again.") from None
                if features.ndim != 2:
                    raise UserError("This model has features for every pixel, and none for a clip. Choose another.")
                yield from zip(part.receipt.items.tolist(), features.cpu().numpy())
