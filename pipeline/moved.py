"""Every import path and `_target_` of an earlier release keeps working, through the one table at the end.

A module that is gone is made up on import. One that is still there, but has lost names, ends with
`__getattr__ = moved_from(__name__)`. Nothing is imported before it is asked for, so a fork may delete any leaf.
"""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def moved_from(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module, which finds its earlier names wherever they are now."""
    old = module.removeprefix("pipeline.")

    def find(name: str) -> Any:
        if ":" in (place := MOVED.get(f"{old}.{name}", "")):
            return pkgutil.resolve_name(f"pipeline.{place}")
        if old in MOVED and not name.startswith("__") and f"{old}.{name}" not in MOVED:
            return getattr(import_module(f"pipeline.{MOVED[old]}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class MovedModules(MetaPathFinder, Loader):
    """Python asks it last, so a file of the same name wins."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        is_module = package == "pipeline" and ":" not in MOVED.get(old, ":")
        return ModuleSpec(name, self, is_package=True) if is_module else None

    def exec_module(self, module: ModuleType) -> None:
        module.__getattr__ = moved_from(module.__name__)  # type: ignore[method-assign]


def present_target(target: str) -> str:
    """Where one of our classes is defined now, so that a stored `_target_` can be compared with a new one."""
    if not target.startswith("pipeline."):
        return target
    try:
        found = pkgutil.resolve_name(target)
        return f"{found.__module__}.{found.__qualname__}"
    except (ImportError, AttributeError, ValueError):
        return target


# From an earlier module to the present one, and from an earlier name that went elsewhere to "module:name".
MOVED = {
    "app.commands": "app.commands.prepare",
    "app.export": "app.commands.export",
    "app.extra_commands.timeline": "app.commands.predict_timeline",
    "app.extract": "app.commands.extract",
    "app.identity": "runs.identity",
    "app.inference": "app.commands.evaluate",
    "app.inspect_data": "app.commands.check",
    "app.launch": "app.commands.train",
    "app.preview": "app.commands.preview",
    "app.replay": "app.commands.replay",
    "app.run_folder": "runs.record",
    "app.used_items": "runs.items",
    "arrays.DescriptorReader": "arrays.descriptors:DescriptorReader",
    "arrays.NetCDFReader": "arrays.netcdf:NetCDFReader",
    "catalog.HMDB51": "catalog.sources.public:HMDB51",
    "catalog.UCF101": "catalog.sources.public:UCF101",
    "catalog.Descriptors": "catalog.sources.descriptors:Descriptors",
    "catalog.Kinetics": "catalog.sources.public:Kinetics",
    "catalog.NetCDF": "catalog.sources.netcdf:NetCDF",
    "catalog.SomethingSomething": "catalog.sources.public:SomethingSomething",
    "catalog.Source": "catalog.sources.base:Source",
    "catalog.Splits": "catalog.sources.base:Splits",
    "catalog.Synthetic": "catalog.sources.folder:Synthetic",
    "catalog.Videos": "catalog.sources.folder:Videos",
    "catalog.Labels": "catalog.labels:Labels",
    "catalog.ManyClasses": "catalog.labels:ManyClasses",
    "catalog.NoLabels": "catalog.labels:NoLabels",
    "catalog.Number": "catalog.labels:Number",
    "catalog.OneClass": "catalog.labels:OneClass",
    "catalog.cells": "catalog.tables.cells",
    "catalog.columns": "catalog.tables.columns",
    "catalog.columns.kept_values": "catalog.kept:kept_values",
    "catalog.columns.Texts": "catalog.kept:Texts",
    "catalog.columns.kept_column": "catalog.kept:kept_column",
    "catalog.descriptors": "catalog.sources.descriptors",
    "catalog.frames": "catalog.sources.frames",
    "catalog.generated": "catalog.sources.generated",
    "catalog.headerless": "catalog.tables.headerless",
    "catalog.images": "catalog.sources.images",
    "catalog.listing": "catalog.sources.listing",
    "catalog.mix": "catalog.sources.mix",
    "catalog.netcdf": "catalog.sources.netcdf",
    "catalog.public": "catalog.sources.public",
    "catalog.published": "catalog.tables.published",
    "catalog.published.boris": "catalog.tables.published.boris",
    "catalog.published.charades": "catalog.tables.published.charades",
    "catalog.published.mmaction": "catalog.tables.published.mmaction",
    "catalog.published.ucf_crime": "catalog.tables.published.ucf_crime",
    "catalog.source": "catalog.sources.base",
    "catalog.source.Listing": "catalog.labels:Listing",
    "catalog.sources": "catalog.sources.folder",
    "catalog.sources.Descriptors": "catalog.sources.descriptors:Descriptors",
    "catalog.sources.NetCDF": "catalog.sources.netcdf:NetCDF",
    "catalog.tables": "catalog.tables.base",
    "catalog.tagged": "catalog.sources.tagged",
    "catalog.typed_tables": "catalog.tables.json",
    "catalog.typed_tables.read_workbook": "catalog.tables.xlsx:read_workbook",
    "clock": "common.clock",
    "cluster": "common.cluster",
    "corrections": "common.corrections",
    "digests": "common.digests",
    "files": "common.files",
    "loading.Batch": "loading.batch:Batch",
    "loading.BatchBuilder": "loading.builder:BatchBuilder",
    "loading.BatchCrop": "loading.collate.crop:BatchCrop",
    "loading.Box": "loading.collate.crop:Box",
    "loading.Cache": "loading.cache.shared:Cache",
    "loading.CenterCrop": "loading.collate.crop:CenterCrop",
    "loading.ClipCrop": "loading.collate.crop:ClipCrop",
    "loading.Collate": "loading.collate.base:Collate",
    "loading.Crop": "loading.collate.crop:Crop",
    "loading.Draw": "loading.collate.base:Draw",
    "loading.Drawn": "loading.collate.base:Drawn",
    "loading.Loader": "loading.loader.base:Loader",
    "loading.PersistentShared": "loading.loader.persistent_shared:PersistentShared",
    "loading.Respawn": "loading.loader.respawn:Respawn",
    "loading.SamplerDriven": "loading.loader.sampler_driven:SamplerDriven",
    "loading.Stack": "loading.collate.base:Stack",
    "loading.Streaming": "loading.loader.streaming:Streaming",
    "loading.Worker": "loading.loader.base:Worker",
    "loading.Field": "loading.fields.base:Field",
    "loading.Pixels": "loading.fields.base:Pixels",
    "loading.Request": "loading.fields.base:Request",
    "loading.cache": "loading.cache.shared",
    "loading.cache_entry": "loading.cache.entry",
    "loading.collate": "loading.collate.base",
    "loading.crops": "loading.collate.crop",
    "loading.decode_ahead": "loading.cache.ahead",
    "loading.fields": "loading.fields.base",
    "loading.future_frames": "loading.fields.future",
    "loading.kept_clips": "loading.cache.kept_clips",
    "loading.lengths": "loading.fields.lengths",
    "loading.limits": "loading.loader.limits",
    "loading.loader": "loading.loader.base",
    "loading.persistent_shared": "loading.loader.persistent_shared",
    "loading.receipts": "loading.loader.receipts",
    "loading.respawn": "loading.loader.respawn",
    "loading.sampler_driven": "loading.loader.sampler_driven",
    "loading.second_clip": "loading.fields.second",
    "loading.streaming": "loading.loader.streaming",
    "loading.table": "loading.loader.table",
    "loading.whole_frame": "loading.collate.resize",
    "mappings": "runs",
    "mappings.MappingLog": "runs.mapping_log:MappingLog",
    "mappings.Step": "runs.mapping_log:Step",
    "mappings.diff_runs": "runs.compare:diff_runs",
    "mappings.first_difference": "runs.compare:first_difference",
    "mappings.read_steps": "runs.mapping_log:read_steps",
    "mappings.replay_difference": "runs.compare:replay_difference",
    "mappings.rewind": "runs.mapping_log:rewind",
    "mappings.compare": "runs.compare",
    "mappings.log": "runs.mapping_log",
    "processes": "common.processes",
    "run": "runs.folder",
    "sampling.AllWindows": "sampling.samplers.all_windows:AllWindows",
    "sampling.Balanced": "sampling.samplers.base:Balanced",
    "sampling.Clip": "sampling.clips.base:Clip",
    "sampling.Dense": "sampling.clips.base:Dense",
    "sampling.PerVideo": "sampling.samplers.base:PerVideo",
    "sampling.Pool": "sampling.samplers.base:Pool",
    "sampling.Sampler": "sampling.samplers.base:Sampler",
    "sampling.Schedule": "sampling.schedule:Schedule",
    "sampling.Segments": "sampling.clips.base:Segments",
    "sampling.Stream": "sampling.samplers.all_windows:Stream",
    "sampling.Variable": "sampling.clips.base:Variable",
    "sampling.Views": "sampling.samplers.base:Views",
    "sampling.buckets": "sampling.samplers.buckets",
    "sampling.clips": "sampling.clips.base",
    "sampling.samplers": "sampling.samplers.base",
    "sampling.weighted": "sampling.samplers.weighted",
    "sampling.whole": "sampling.clips.whole",
    "sampling.windows": "sampling.samplers.all_windows",
    "storage.Location": "storage.locations:Location",
    "storage.locate": "storage.locations:locate",
    "stores": "storage.base",
    "timeline": "tasks.timeline",
    "timeline.checking": "tasks.timeline.checking",
    "timeline.evaluation": "tasks.timeline.evaluation",
    "timeline.field": "loading.fields.frame_labels",
    "timeline.intervals": "tasks.timeline.intervals",
    "timeline.labelling": "tasks.timeline.labelling",
    "timeline.marks": "tasks.timeline.marks",
    "timeline.metrics": "tasks.timeline.metrics",
    "timeline.outputs": "tasks.timeline.outputs",
    "timeline.predicting": "tasks.timeline.predicting",
    "timeline.recordings": "catalog.sources.recordings",
    "timeline.runs": "catalog.frame_runs",
    "timeline.samplers": "sampling.samplers.by_time",
    "timeline.sliding": "tasks.timeline.sliding",
    "timeline.task": "tasks.timeline.task",
    "timeline.windows": "sampling.sliding",
    "training.MLP": "models.base:MLP",
    "training.SGD": "training.optimizers.base:SGD",
    "training.AdamW": "training.optimizers.base:AdamW",
    "training.Classification": "tasks.classification:Classification",
    "training.Expects": "models.base:Expects",
    "training.Model": "models.base:Model",
    "training.Network": "models.base:Network",
    "training.NoModel": "models.base:NoModel",
    "training.Optimizer": "training.optimizers.base:Optimizer",
    "training.Regression": "tasks.classification:Regression",
    "training.Task": "tasks.base:Task",
    "training.TemporalShift": "models.pretrained:TemporalShift",
    "training.Tiny": "models.base:Tiny",
    "training.Torchvision": "models.pretrained:Torchvision",
    "training.Callback": "callbacks.base:Callback",
    "training.Results": "tasks.evaluation:Results",
    "training.callback": "callbacks.base",
    "training.checkpoints": "runs.checkpoints",
    "training.class_scores": "tasks.class_scores",
    "training.contrastive": "tasks.contrastive",
    "training.earlier_run": "models.earlier_run",
    "training.evaluation": "tasks.evaluation",
    "training.history": "runs.history",
    "training.huggingface": "models.huggingface",
    "training.linear": "models.linear",
    "training.models": "models.base",
    "training.motion": "models.motion",
    "training.multilabel": "tasks.multilabel",
    "training.next_frames": "tasks.next_frames",
    "training.optimizers": "training.optimizers.base",
    "training.pretrained": "models.pretrained",
    "training.task": "tasks.base",
    "training.tasks": "tasks.classification",
    "training.tasks.Task": "tasks.base:Task",
    "training.timm_frames": "models.timm",
    "trouble": "common.transient",
}
