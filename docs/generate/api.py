"""The API reference. A name that is added to `PUBLIC` has to be kept, so that users' programs go on working."""

import ast
from collections.abc import Iterator
from importlib import import_module

from docs.generate.building_blocks import BUILDING_BLOCKS
from docs.generate.source import definition, described, member

INTRODUCTION = """\
This page lists the public API. Later versions keep these names, apart from the building blocks in the last section.
Anything that is not listed may change. A class that a YAML file can name takes its [config keys](config.md) as keyword
arguments. [Extending](../extending.md) has an example of each kind of part."""
ABOUT_BLOCKS = """\
The applications in `pipeline/domains/` are built only from the names on this page, so you can copy one into your
project and change it. These are the helpers that they use. A later version may change one, and its changelog then says
what to write instead."""

# Under each heading: the names below `pipeline`, each with its public members.
PUBLIC = {
    "Running": {
        "compose": "",
        "train": "",
        "load": "",
        "app.loaded.LoadedModel": "classes network predict",
        "check_contract": "",
        "app.cli.main": "",
    },
    "Batches": {
        "DataLoader": "__init__ __len__ classes items tuning state_dict load_state_dict set_weights set_epoch close",
        "open_batches": "",
        "Batch": "inputs labels targets receipt fields to",
        "Receipt": "step epoch rank worker items frames weight clips",
        "Video": "__init__ __len__ fps times read",
        "runs.mapping_log.read_steps": "",
        "hub.prompts.model_inputs": "",
    },
    "Errors": {"errors.Diagnostic": "text level", "UserError": "", "BadFile": "__init__", "MappingError": ""},
    "Models": {
        "models.base.Model": "backbone takes_video takes_fields taken_fields takes_kwargs is_pretrained build_network "
        "freeze_parts load_earlier_backbone initialize saved_as save_for_others diagnose",
        "models.custom.CustomModel": "takes_fields module input_fields",
        "models.base.Shape": "",
        "models.base.channels_first": "",
        "models.network.Network": "backbone head features takes",
        "loading.batch_spec.BatchSpec": "fields input_shape classes outputs cameras size_varies shapes",
        "loading.batch_spec.FieldSpec": "shape dtype kind",
    },
    "Fields": {
        "loading.fields.base.Field": "reads_columns layout value validation plan fill_item diagnose reach "
        "crop_draw flip "
        "digests reads_stream stream_readers drawn_trace draw_marks value_kind follows_pixels forbids_flip "
        "may_be_annotation is_logged copy_of",
        "loading.fields.base.Request": "layout frames padded stream",
        "loading.fields.view.Context": "catalog schedule collate delivered_size",
        "loading.fields.view.ItemClips": "item rows data picks",
        "loading.fields.view.ClipView": "item path label columns frames numbers times geometry random",
        "plans.Geometry": "full_size flip matrix to_delivered to_full_size",
        "loading.fields.pixels.Pixels": "own_box frames",
    },
    "Tasks": {
        "tasks.base.Task": "headline goal errors labels output_size step metrics per_class predictions describe "
        "build_network initialize after_step evaluation report_sections prediction_writer averages_views "
        "without_interval "
        "scores_untrained generates learns_from_pixels rate_on_video",
        "tasks.classification.Classification": "",
        "tasks.multilabel.Multilabel": "",
        "tasks.regression.Regression": "",
        "tasks.base.outputs_of": "",
        "tasks.evaluation.Results": "catalog means items scores take",
        "tasks.evaluation.Evaluation": "add merge results",
        "tasks.feature_maps.MapNetwork": "maps widths",
        "tasks.feature_maps.Decoder": "",
        "tasks.on_device.numbers_like": "",
        "tasks.writers.PredictionWriter": "writes_table hidden_keys open records write",
        "tasks.writers.PredictionRequest": "paths table ask views crops output as_json",
        "tasks.writers.Predictor": "run task classes data clip model_columns open predict evaluate schedule "
        "predict_windows",
        "tasks.writers.OpenedFiles": "catalog entries failures name raise_failures",
        "reporting.sections.ReportSection": "collect draw",
        "reporting.sections.examples.Examples": "caption marks",
        "records.Catalog": "__len__ classes labels lengths columns path",
    },
    "Methods": {
        "training.methods.base.Method": "networks optimizers update validated forward initial_memory state rank_state",
        "training.methods.base.Step": "number task networks learn",
        "training.optimizers.base.Optimizer": "lr over",
    },
    "Samplers": {
        "sampling.samplers.base.Sampler": "size draw columns order",
        "sampling.pool.Pool": "__len__ start_counts labels batch_size seed catalog items walk",
        "seeding.derive": "",
        "seeding.mix": "",
        "seeding.shuffled": "",
        "seeding.Ints": "",
    },
    "Collate functions": {
        "loading.collate.crop.Crop": "validating box place_box copy_clip",
        "loading.collate.base.Collate": "layout plan_geometry render copy_clip validation diagnose makes_pictures "
        "delivered_size may_flip moving_transform flipped_labels with_size with_crops",
        "loading.collate.base.Picked": "data picks rows first geometry",
        "loading.collate.base.Drawn": "crop flip",
        "loading.collate.base.Draw": "for_clip for_batch",
        "plans.Box": "top left height width",
    },
    "Data": {
        "catalog.sources.base.Source": "reader load listing folder generate diagnose read_as read_paths load_afresh "
        "class_file passed_over index_files provenance cut_items with_tracks fix_for item_columns fixed readers "
        "typical_member feature_recipe shares flips_keep_labels generates_flippable reads_beside "
        "groups_are_local",
        "records.Entry": "path label split group start end values",
        "records.Reader": "suffixes version reads_stores index layout read find stamp untouched fingerprint facts "
        "full_size aspect keyframe_numbers wants one_pass finish index_key cache_key cache_codec stream_rules "
        "thread_safe "
        "same_layout by_clip",
        "records.CacheCodec": "layout encode decode",
        "records.StreamRules": "needs_every_frame default_path column_names time_extent fault has_row_for_each_frame "
        "number_of_first_frame diagnose",
        "records.FileIndex": "length details rate",
        "records.Frames": "data numbers",
        "catalog.labels.Labels": "entries columns",
        "catalog.labels.NoLabels": "",
        "catalog.sources.generated.SampleFunction": "rows label",
    },
    "Callbacks": {
        "callbacks.base.Callback": "state carries_over step_timing check start after_step after_validation end",
        "training.loop.Loop": "step epoch receipt networks optimizers ended_early finished set_weights",
    },
    "The parts without Hydra": {
        "catalog.sources.folder.Videos": "",
        "sampling.samplers.per_video.PerVideo": "",
        "sampling.clips.dense.Dense": "",
        "sampling.schedule.Schedule": "__init__ steps_per_epoch",
        "loading.collate.clip_crop.ClipCrop": "",
        "loading.builder.BatchBuilder": "__init__ __getitem__ catalog schedule",
        "loading.loader.sampler_driven.SamplerDriven": "open",
    },
}


def blocks() -> Iterator[str]:
    yield "# API"
    yield INTRODUCTION
    for heading, names in PUBLIC.items():
        yield f"## {heading}"
        for path, members in names.items():
            yield from _entry(path, members.split())
    yield "## Building blocks"
    yield ABOUT_BLOCKS
    for module, names in BUILDING_BLOCKS.items():
        yield f"**`pipeline.{module}`**"
        yield "\n".join(_block(f"pipeline.{module}", name) for name in names.split())


def _block(module: str, name: str) -> str:
    file = import_module(module).__file__
    node = definition(file, name)
    if not (text := described(file, node)):
        raise SystemExit(f"{module}.{name} needs a docstring.")
    return f"- `{_declared(node) if isinstance(node, ast.FunctionDef) else name}`  \n  {text[0]}"


def _entry(path: str, members: list[str]) -> Iterator[str]:
    module, _, name = f"pipeline.{path}".rpartition(".")
    found = getattr(import_module(module), name)
    file = import_module(found.__module__ if module == "pipeline" else module).__file__
    node = definition(file, name)
    yield f"### {name}"
    declared = [] if isinstance(node, ast.ClassDef) else [_declared(node)]
    yield "\n".join(["```python", f"from {module} import {name}", *declared, "```"])
    if not (text := described(file, node)):
        raise SystemExit(f"{module}.{name} needs a docstring.")
    yield from text
    lines = []
    for each in members:
        node, text = member(found, each)
        lines.append(f"- `{_declared(node).replace('__init__', name)}`" + (f"  \n  {' '.join(text)}" if text else ""))
    yield "\n".join(lines)


def _declared(node: ast.AST) -> str:
    """A function's signature, or an attribute with its type."""
    if isinstance(node, ast.FunctionDef):
        returns = ast.unparse(node.returns)
        if any(ast.unparse(each).endswith("property") for each in node.decorator_list):
            return f"{node.name}: {returns}"
        arguments = ast.unparse(node.args).removeprefix("self").removeprefix(", ").replace("=", " = ")
        return f"{node.name}({arguments})" + (f" -> {returns}" if returns != "None" else "")
    if isinstance(node, ast.AnnAssign):
        return f"{ast.unparse(node.target).removeprefix('self.')}: {ast.unparse(node.annotation)}"
    target = ast.unparse(node.targets[0])
    return target.removeprefix("self.") if target.startswith("self.") else ast.unparse(node)
