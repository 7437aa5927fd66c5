"""`clipline evaluate` and `clipline predict`: a trained run on several views of each item."""

import logging
import sys
from collections import defaultdict
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from pipeline.app.job import Job
from pipeline.app.run_folder import saved_config
from pipeline.catalog.indexes import index_files
from pipeline.catalog.items import make_catalog, usable_items
from pipeline.errors import UserError
from pipeline.files import find_files, home, json_line, read_json_lines, write_json, write_json_lines
from pipeline.loading import BatchBuilder
from pipeline.records import Catalog, Entry
from pipeline.run import FORMAT, Run
from pipeline.sampling import Schedule, Views
from pipeline.seeding import derive
from pipeline.training import NoModel
from pipeline.training.checkpoints import load_checkpoint
from pipeline.training.evaluation import Evaluation
from pipeline.training.learner import build_network
from pipeline.training.world import World

log = logging.getLogger(__name__)
THIS_MACHINE = ("device=null", "autocast=null")  # in place of the run's own


def evaluate(
    run: Path,
    overrides: list[str],
    views: int,
    crops: int,
    checkpoint: str | None,
    split: str | None,
    output: Path | None,
) -> None:
    world, job = World.current(), Job.of(saved_config(run, [*THIS_MACHINE, *overrides]))
    weights, classes, known = _checkpoint(job, run, checkpoint), Run(run).read_record()["classes"], defaultdict(set)
    for each in read_json_lines(run / "items.jsonl"):
        known[each["split"]].add((each["fingerprint"], each["first"]))
    splits = world.in_turn(lambda: job.data.load([split or "val"], classes=classes))
    if not split and not splits.has_own_val and overrides:
        made_up = _identities(splits.catalogs["val"]) if "val" in splits.catalogs else []
        if not made_up or set(made_up) != known["val"]:  # other data, of which a made-up share would mean nothing
            splits, split = job.data.load(["all"], classes=classes), "all"
    catalog = splits[split := split or "val"]
    if seen := sum(each in known["train"] for each in _identities(catalog)):
        log.warning(f"The model was trained on {seen:,} of these {len(catalog):,} items.")
    evaluation = _score(job, catalog, weights, views, crops, world)
    if world.rank:
        return
    metrics, per_class = evaluation.metrics(), evaluation.per_class()
    name = f"{weights.stem}-{split}-{views}x{crops}" + (f"-{derive(*overrides) % 16**6:06x}" if overrides else "")
    output = output or run / "evaluations" / name
    asked = {"checkpoint": str(weights), "split": split, "views": views, "crops": crops, "overrides": overrides}
    counts = {"excluded_items": len(splits.excluded), **evaluation.counts}
    write_json(output / "metrics.json", {"format": FORMAT, **asked, **metrics, **counts, "per_class": per_class})
    write_json_lines(output / "predictions.jsonl", evaluation.predictions())
    if per_class:
        rows = [[name, each["items"], f"{each['top1']:.3f}"] for name, each in per_class.items()]
        log.info(tabulate(rows, ["class", "items", "top1"], disable_numparse=True) + "\n")
    figures = ", ".join(f"{name} {round(value, 4)}" for name, value in (metrics | counts).items())
    log.info(f"{figures}\nWritten to {output}")


def predict(run: Path, files: list[Path], views: int, crops: int, checkpoint: str | None, json: bool) -> None:
    job = Job.of(saved_config(run, [*THIS_MACHINE, "cache=none"]))
    if job.clip.short in ("skip", "error"):
        job = job.model_copy(update={"clip": job.clip.model_copy(update={"short": "repeat_last"})})
    weights, reader, root = _checkpoint(job, run, checkpoint), job.data.reader(), Path("/")
    if not (classes := Run(run).read_record()["classes"]):
        raise UserError(f"{run} has no classes to predict. Use clipline evaluate.")
    found = [[path / name for name in find_files(path, reader.suffixes)] if path.is_dir() else [] for path in files]
    names = {str(path.absolute())[1:]: str(path) for given, inside in zip(files, found) for path in inside or [given]}
    verdicts = index_files(root, names, reader, home() / "indexes", workers=None, timeout=job.data.timeout)
    items, excluded = usable_items([Entry(path) for path in names], verdicts, reader)
    failures = {entry.path: reason for entry, reason in excluded}
    if items:
        evaluation = _score(job, make_catalog(root, reader, classes, items), weights, views, crops, World())
        failures |= {each.entry.path: "damaged" for item, each in enumerate(items) if item not in evaluation.scores}
        for each in evaluation.predictions():
            path, label, scores = names[each["path"]], each["prediction"], each["scores"]
            record = json_line({"path": path, "prediction": label, "scores": scores}).decode()
            sys.stdout.write(record if json else f"{path}\t{label}\t{scores[label]:.3f}\n")
    if failures:
        raise UserError("\n".join(f"{names[path]}: {reason}." for path, reason in failures.items()))


def _identities(catalog: Catalog) -> list[tuple[str, int]]:
    return [(catalog.stored(item).fingerprint, first) for item, first in enumerate(catalog.firsts.tolist())]


def _checkpoint(job: Job, run: Path, choice: str | None) -> Path:
    if isinstance(job.model, NoModel):
        raise UserError(f"{run} was run with model=none, so it has no model.")
    named = [run / "checkpoints" / f"{name}.pt" for name in ([choice] if choice else ["best", "last", "previous"])]
    if path := next((path for path in [*named, Path(choice or "")] if path.is_file()), None):
        return path
    raise UserError(f"{run} has no checkpoint {choice or 'yet'}. --checkpoint takes best, last or a file.")


def _score(job: Job, catalog: Catalog, weights: Path, views: int, crops: int, world: World) -> Evaluation:
    sampler, collate = job.sampler.validation(), job.collate.validation()
    if isinstance(sampler, Views):  # and not a stream, of which every sample counts
        several = collate.with_crops(crops)
        collate, crops = (several, crops) if several else (collate, 1)
        sampler = Views(views=views, repeats=crops)
    batch_size = -(-job.batch_size // crops) * crops  # a clip's slot decides its crop
    schedule = Schedule(catalog, sampler, job.clip.validation(), batch_size=batch_size, seed=job.seed)
    builder = BatchBuilder(schedule, collate, job.cache, rank=world.rank, world_size=world.size, replace_damaged=False)
    runner = job.runner(build_network(job.model, job.task, builder, fresh=False), world)
    state = load_checkpoint(weights)
    if state["classes"] != catalog.classes or "model" not in state:
        raise UserError(f"{weights} is from a run with other classes, or with no model.")
    runner.restore(state)
    evaluation, steps = Evaluation(catalog), schedule.steps_per_pass
    with job.loader.open(builder, range(steps)) as batches:
        for batch in tqdm(batches, "Scoring", steps, leave=False, disable=True if world.rank else None):
            evaluation.add(batch.receipt, runner.measure(batch))
    evaluation.merge(world)
    return evaluation
