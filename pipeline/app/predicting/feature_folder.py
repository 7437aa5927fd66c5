"""Writes a folder with a file of features for each item. An interrupted extraction continues where it stopped."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pipeline.app.job import Job
from pipeline.app.predicting.extractor import Extractor, weights_digest
from pipeline.catalog.diagnostics import announce
from pipeline.catalog.features import FORMAT, RECORD, SUFFIX, feature_name
from pipeline.catalog.items import Item, usable_items
from pipeline.catalog.known import Footage, span_of
from pipeline.catalog.labels import NoLabels
from pipeline.catalog.sources.base import about_unusable, index_entries, with_streams
from pipeline.catalog.streams.placing import about_streams
from pipeline.common.access import mode_of_copy
from pipeline.common.files import printable, read_json, remove_stale_partials, write_array, write_json
from pipeline.common.secrets import hidden
from pipeline.errors import UserError
from pipeline.runs.identity import settings_differences
from pipeline.storage.base import AnyPath, file_on_disk
from pipeline.storage.folders import find_files, short_fingerprint
from pipeline.training.runner import Runner
from pipeline.training.world import World

log = logging.getLogger(__name__)


class Extraction:
    """Runs an extractor's network on some items, and keeps their features in a folder."""

    def __init__(self, extractor: Extractor, root: AnyPath, items: Sequence[Item], world: World) -> None:
        job = extractor.job
        self.extractor = extractor
        self.root = root  # the folder of the data
        self.world = world
        self.builder = extractor.builder(root, job.data.reader(), items)  # covers all the items
        schedule = self.builder.schedule
        self.schedule = schedule  # says which frames each row of features is made of
        if short := len(schedule.short_items):
            log.warning(f"{short:,} items are shorter than the clip (clip.short={job.clip.short}).")
        announce(job.model.diagnose(schedule.clip, job.collate))
        self.items = [items[number] for number in schedule.items.tolist()]  # the items that get features
        self.runner = world.main_rank_first(lambda: extractor.runner(self.builder, world))
        self.settings = _settings(extractor, root, self.runner)  # a folder's features must all agree on these

    @classmethod
    def of_data(cls, extractor: Extractor, cut: Callable[[list[Item]], list[Item]] = list) -> "Extraction":
        """Takes every item of the extractor's `data`, in this process. `cut` may first divide them into pieces."""
        root, items = listed_items(extractor.job, whole_files=False)
        return cls(extractor, root, cut(items), World())

    def fill(self, folder: Path, split_by: Sequence[str] = ()) -> list[str]:
        """Writes the features that the folder lacks, and returns the paths of the items that failed.

        Each rank takes whole items. `split_by` has the overrides that gave the items their groups or splits.
        """
        extractor, items, world = self.extractor, self.items, self.world
        record = {"settings": self.settings, "extractor": extractor.recipe(self.runner), "split_by": list(split_by)}
        waiting = world.on_main_rank(lambda: _take_folder(folder, hidden(record), items, extractor.trained_on()))
        log.info(f"{len(items):,} items, of which {len(items) - len(waiting):,} were done before.")
        share = [items[number] for number in waiting[world.rank :: world.size]]
        written = set()
        if share:
            features = extractor.item_features(
                extractor.builder(self.root, self.builder.catalog.reader, share), self.runner
            )
            for number, rows in tqdm(features, "Extracting", len(share), unit="item", disable=world.rank > 0):
                path = folder / feature_name(share[number].entry)
                mode = mode_of_copy(file_on_disk(self.root / share[number].entry.path), folder)
                write_array(path, rows, shared=True, mode=mode)
                written.add(number)
        failed = [item.entry.path for number, item in enumerate(share) if number not in written]
        return sorted(printable(path) for part in world.gather(failed) for path in part)


def listed_items(job: Job, *, whole_files: bool) -> tuple[AnyPath, list[Item]]:
    """Returns the data's root and the usable items of all splits. Each item comes once, and labels are ignored."""
    data = job.data.read_as(NoLabels(), job.model_columns, job.stream_readers)
    plain: dict[str, Any] = {"label": None, **({"start": None, "end": None} if whole_files else {})}
    root = data.folder()
    reader = data.readers()[0]
    listed = [entry._replace(**plain) for entry in data.listing(root)[0]]
    entries = list({feature_name(entry): entry for entry in listed}.values())
    if not entries:
        raise UserError(f"data.root: {root} has no files ending in {' '.join(reader.suffixes)}.")
    verdicts, _ = index_entries(data, root, reader, entries)
    items, excluded = usable_items(entries, verdicts, reader)
    items, without_streams = with_streams(data, root, items, job.model.taken_fields)
    excluded += without_streams
    announce(about_streams(items))
    if excluded:
        announce([about_unusable(data, excluded, len(entries))])
    return root, items


def _settings(extractor: Extractor, root: AnyPath, runner: Runner) -> dict[str, Any]:
    """Returns every setting that affects an item's features."""
    job = extractor.job
    batching = extractor.batching
    settings: dict[str, Any] = {"data.root": printable(str(root.resolve())), "autocast": runner.autocast}
    no_effect = {"weights", "compile", "dropout", "freeze", "expects", "architecture"}
    parts = {"model": job.model, "clip": batching.clip, "collate": batching.collate, "data": job.data.reader()}
    parts |= {f"fields.{name}": field for name, field in batching.fields.items()}
    for group, part in parts.items():
        keys = part.model_dump(mode="json", exclude=no_effect)
        settings |= {group: type(part).__name__} | {f"{group}.{key}": value for key, value in keys.items()}
    settings["the digest of the weights and the normalisation"] = weights_digest(runner)
    return settings | {"--views": extractor.views, "--every": extractor.every}


def _take_folder(folder: Path, record: dict[str, Any], items: list[Item], trained_on: Footage) -> list[int]:
    """Records what the folder's features are made from, and returns the items that have none yet."""
    earlier = _earlier_record(folder, record["settings"])
    known = earlier.get("fingerprints", {})
    names = [feature_name(item.entry) for item in items]
    if stranger := next((name for name in names if printable(name) not in known and (folder / name).exists()), None):
        raise UserError(f"{folder / stranger} was not written by clipline extract. Move it, or choose another folder.")
    for name, item in zip(names, items):
        if known.get(printable(name)) not in (
            _source_fingerprint(item, str),
            _source_fingerprint(item, short_fingerprint),
        ):
            (folder / name).unlink(missing_ok=True)  # its video or another of its streams has changed
        known[printable(name)] = _source_fingerprint(item, str)
    trained = {printable(name) for name, item in zip(names, items) if trained_on.overlapping(span_of(item))}
    trained |= set(earlier.get("trained", ())) - set(map(printable, names))
    for subfolder in {(folder / name).parent for name in names}:
        remove_stale_partials(subfolder)
    write_json(folder / RECORD, {"format": FORMAT, **record, "fingerprints": known, "trained": sorted(trained)})
    return [number for number, name in enumerate(names) if not (folder / name).exists()]


def _source_fingerprint(item: Item, shown: Callable[[str], str]) -> str:
    """Returns a text that identifies the files from which an item's features are made."""
    streams = (f"{shown(stream.part.stored.fingerprint)}@{stream.offset}" for stream in item.streams.values())
    return " ".join([shown(item.stored.fingerprint), *streams])


def _earlier_record(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the record of the features that the folder has. Raises if they were made in any other way."""
    if not folder.exists() or not find_files(folder, [SUFFIX]):
        return {}
    if not (folder / RECORD).exists():
        raise UserError(f"{folder} holds {SUFFIX} files that clipline extract did not write. Choose another folder.")
    record = read_json(folder / RECORD, FORMAT)
    if differences := "; ".join(settings_differences(record["settings"], settings)):
        raise UserError(f"{folder} holds other features: {differences}.\nUndo that, or choose another folder.")
    return record
