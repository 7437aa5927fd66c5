"""Brings what earlier releases stored up to date, as it is loaded: configs, records, items and checkpoints.

New defaults and new checks never touch a run that an earlier release began.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from pipeline.catalog.known import MARKED_FRAME, ORIGIN
from pipeline.storage.folders import short_fingerprint

REVISION = 4  # the revision of the defaults and the rules for splits. A run keeps the one that it began with.
# The keys whose default has changed, each with its earlier default and those that it may have now.
CHANGED_DEFAULTS: dict[str, tuple[Any, list[Any]]] = {
    "lr": (0.003, [0.0001, 0.0003]),
    "flip": (True, [False]),
    "learnt_error": ("squared", ["absolute"]),
    "batch_norm": (False, [True]),
    "cut_at_gaps": (False, [True]),
    "depth": ("rgb", ["mm"]),
    "group_copies": (False, [True]),
    "bit_depth": (16, [None]),
    "keep_types": (False, [True]),
    "pixel_indices": (False, ["auto"]),
    "as_stored": (True, [False]),
    "rows_per_frame": (0, [50]),
}
ONLY_IN_YAML = ("lr", "flip", "group_copies", "bit_depth")  # a config that leaves these out keeps its class's default
CHANGED_ON_CLASSES = CHANGED_DEFAULTS.keys() - ONLY_IN_YAML
# The keys that task=imitation now adds to a mix.
ROBOT_KEYS = ("episodes", "cameras", "depth", "state", "action", "believe")
# The groups that earlier releases lacked, with the choices that do what those releases did.
LATER_GROUPS = {
    "method": {"_target_": "pipeline.training.methods.base.Method"},
    "curriculum": {"_target_": "pipeline.sampling.curricula.base.Curriculum"},
    "parallel": {"_target_": "pipeline.training.parallel.ddp.DDP"},
}
Node = dict[str, Any]
DefaultOf = Callable[[Node, str], Any]  # gives the default of a key that a node leaves to one of our classes


def about_earlier_release(record: Node) -> str:
    """Returns a sentence for a run whose data or batches differ, if an earlier release may have misread its files."""
    if record.get("revision", 0) >= REVISION:
        return ""
    version = record["starts"][0].get("versions", {}).get("clipline") or "an earlier version"
    return f" The run began with Clipline {version}, and CHANGELOG.md lists the files that were read wrongly then."


def make_items_comparable(stored: list[Node], present: list[Node]) -> None:
    """Removes from two lists of items whatever only one release recorded, such as a file's full digest."""
    by_path = {item["path"]: item for item in stored}
    for item in stored:
        item.pop("corrections", None)
    for item in present:
        old = by_path.get(item["path"], item)
        for key in {MARKED_FRAME, ORIGIN} - old.keys():
            item.pop(key, None)
        recorded = [file["fingerprint"] for file in (old, *old.get("streams", {}).values())]
        if recorded == list(map(short_fingerprint, recorded)):
            for file in (item, *item.get("streams", {}).values()):
                file["fingerprint"] = short_fingerprint(file["fingerprint"])


def add_earlier_defaults(stored: Node, default_of: DefaultOf) -> None:
    """Fills in an earlier run's config with the old default of each key that it left out and whose default changed."""
    for _, node, _ in _parts(stored, stored):
        for key, (earlier, present) in CHANGED_DEFAULTS.items():
            if key in CHANGED_ON_CLASSES and key not in node and default_of(node, key) in present:
                node[key] = earlier


def keep_earlier_defaults(values: Node, stored: Node, typed: Collection[str], default_of: DefaultOf) -> list[str]:
    """Restores the defaults that a resumed run began with in `values`, and returns them as overrides."""
    add_earlier_defaults(stored, default_of)
    kept = []
    is_robots = _class_name(stored["data"]) == "LeRobot"
    collates = _class_name(stored["collate"]), _class_name(values["collate"])
    if is_robots and collates == ("BatchCrop", "Resize") and "collate" not in typed:
        asked = {key: value for key, value in values["collate"].items() if f"collate.{key}" in typed}
        values["collate"] = stored["collate"] | asked
        kept.append("collate=batch_crop")
    if (_class_name(stored["data"]), _class_name(values["data"])) == ("Mix", "LeRobotMix"):
        values["data"] = {key: value for key, value in values["data"].items() if key not in ROBOT_KEYS}
        values["data"]["_target_"] = present_target(stored["data"]["_target_"])
        values["fields"] = {name: node for name, node in values["fields"].items() if name in stored.get("fields", ())}
    for prefix, node, stored_node in _parts(values, stored):
        for key, (earlier, present) in CHANGED_DEFAULTS.items():
            if key not in node and key not in CHANGED_ON_CLASSES:
                continue
            is_default = prefix + key not in typed and node.get(key, default_of(node, key)) in present
            if is_default and stored_node.get(key) == earlier:
                node[key] = earlier
                kept.append(f"{prefix}{key}={str(earlier).lower()}")
    return kept


def trained_on_padding(checkpoint: Mapping[str, Any], has_batch_norms: bool) -> bool:
    """Whether a checkpoint's model trained on padded clips. Up to 0.2 all did, and in 0.3 those with a batch norm."""
    return checkpoint.get("trains_on_padding", True) or (has_batch_norms and "revision" not in checkpoint)


def present_checkpoint(checkpoint: Node) -> Node:
    """Names the one network and the one optimizer of a checkpoint from before there were methods."""
    if "optimizer" not in checkpoint:
        return checkpoint
    network = checkpoint.get("trained", checkpoint["model"])
    return checkpoint | {"networks": {"network": network}, "optimizers": {"main": checkpoint["optimizer"]}}


def _class_name(node: Node) -> str:
    return present_target(str(node.get("_target_"))).rpartition(".")[2]


def _parts(values: Node, stored: Node, prefix: str = "") -> Iterator[tuple[str, Node, Node]]:
    """Yields the dotted prefix and both nodes of each section that the two configs share."""
    for name, node in list(values.items()):
        if isinstance(node, dict) and isinstance(stored.get(name), dict):
            yield f"{prefix}{name}.", node, stored[name]
            yield from _parts(node, stored[name], f"{prefix}{name}.")


# The `_target_`s of earlier releases, which stand in stored configs and in users' YAML files, with their present names.
# Both are below `pipeline`.
MOVED = {
    "catalog.Descriptors": "catalog.sources.descriptors.Descriptors",
    "catalog.HMDB51": "catalog.sources.public.HMDB51",
    "catalog.Kinetics": "catalog.sources.public.Kinetics",
    "catalog.NetCDF": "catalog.sources.netcdf.NetCDF",
    "catalog.SomethingSomething": "catalog.sources.public.SomethingSomething",
    "catalog.Synthetic": "catalog.sources.synthetic.Synthetic",
    "catalog.UCF101": "catalog.sources.ucf101.UCF101",
    "catalog.Videos": "catalog.sources.folder.Videos",
    "catalog.frames.FrameFolders": "catalog.sources.pictures.FrameFolders",
    "catalog.generated.Generated": "catalog.sources.generated.Generated",
    "catalog.generated.Waves": "catalog.sources.generated.Waves",
    "catalog.images.Images": "catalog.sources.pictures.Images",
    "catalog.mix.Mix": "catalog.sources.mix.Mix",
    "catalog.tagged.Tagged": "catalog.sources.tagged.Tagged",
    "loading.BatchCrop": "loading.collate.crops.BatchCrop",
    "loading.Cache": "loading.cache.base.Cache",
    "loading.CenterCrop": "loading.collate.crops.CenterCrop",
    "loading.ClipCrop": "loading.collate.clip_crop.ClipCrop",
    "loading.PersistentShared": "loading.loader.persistent_shared.PersistentShared",
    "loading.Respawn": "loading.loader.respawn.Respawn",
    "loading.SamplerDriven": "loading.loader.sampler_driven.SamplerDriven",
    "loading.Stack": "loading.collate.uncropped.Stack",
    "loading.Streaming": "loading.loader.streaming.Streaming",
    "loading.decode_ahead.Ahead": "loading.cache.ahead.Ahead",
    "loading.future_frames.FutureFrames": "domains.self_supervised.next_frames.FutureFrames",
    "loading.lengths.Lengths": "loading.fields.simple.Lengths",
    "loading.second_clip.SecondClip": "domains.self_supervised.contrastive.SecondClip",
    "loading.whole_frame.Pad": "loading.collate.crops.Pad",
    "loading.whole_frame.Resize": "loading.collate.crops.Resize",
    "sampling.AllWindows": "sampling.samplers.all_windows.AllWindows",
    "sampling.Balanced": "sampling.samplers.balanced.Balanced",
    "sampling.Dense": "sampling.clips.dense.Dense",
    "sampling.PerVideo": "sampling.samplers.per_video.PerVideo",
    "sampling.Segments": "sampling.clips.segments.Segments",
    "sampling.Stream": "sampling.samplers.stream.Stream",
    "sampling.Variable": "sampling.clips.variable.Variable",
    "sampling.buckets.Buckets": "sampling.samplers.buckets.Buckets",
    "sampling.weighted.Weighted": "sampling.samplers.weighted.Weighted",
    "sampling.whole.Whole": "sampling.clips.whole.Whole",
    "timeline.field.FrameLabels": "domains.timelines.field.FrameLabels",
    "timeline.recordings.Recordings": "domains.timelines.generated.Recordings",
    "timeline.samplers.ByTime": "domains.timelines.sampler.ByTime",
    "timeline.task.Timeline": "domains.timelines.task.Timeline",
    "training.AdamW": "training.optimizers.stock.AdamW",
    "training.Classification": "tasks.classification.Classification",
    "training.MLP": "models.small.MLP",
    "training.NoModel": "models.small.NoModel",
    "training.Regression": "tasks.regression.Regression",
    "training.SGD": "training.optimizers.stock.SGD",
    "training.TemporalShift": "models.tsm.TemporalShift",
    "training.Tiny": "models.small.Tiny",
    "training.Torchvision": "models.torchvision.Torchvision",
    "training.contrastive.Contrastive": "domains.self_supervised.contrastive.Contrastive",
    "training.huggingface.HuggingFace": "models.huggingface.HuggingFace",
    "training.linear.Linear": "models.small.Linear",
    "training.motion.Motion": "models.small.Motion",
    "training.multilabel.Multilabel": "tasks.multilabel.Multilabel",
    "training.next_frames.Forecaster": "domains.self_supervised.next_frames.Forecaster",
    "training.next_frames.NextFrames": "domains.self_supervised.next_frames.NextFrames",
    "training.timm_frames.Timm": "models.timm.Timm",
    "catalog.sources.boxes.source.Boxes": "domains.boxes.source.Boxes",
    "catalog.sources.keypoints.source.Keypoints": "domains.keypoints.source.Keypoints",
    "catalog.sources.lerobot.source.LeRobot": "domains.robots.source.LeRobot",
    "catalog.sources.questions.Questions": "domains.language.generated.Questions",
    "catalog.sources.recordings.Recordings": "domains.timelines.generated.Recordings",
    "loading.fields.action.ActionChunk": "domains.robots.action_field.ActionChunk",
    "loading.fields.action.ActionIsPad": "domains.robots.action_field.ActionIsPad",
    "loading.fields.boxes.Boxes": "domains.boxes.field.Boxes",
    "loading.fields.episode.FrameIndex": "domains.robots.episode_fields.FrameIndex",
    "loading.fields.episode.HistoryIsPad": "domains.robots.episode_fields.HistoryIsPad",
    "loading.fields.episode.TaskText": "domains.robots.episode_fields.TaskText",
    "loading.fields.frame_labels.FrameLabels": "domains.timelines.field.FrameLabels",
    "loading.fields.future.FutureFrames": "domains.self_supervised.next_frames.FutureFrames",
    "loading.fields.masks.Masks": "domains.masks.field.Masks",
    "loading.fields.points.Points": "domains.keypoints.field.Points",
    "loading.fields.points.ToFullSize": "domains.keypoints.field.ToFullSize",
    "loading.fields.second.SecondClip": "domains.self_supervised.contrastive.SecondClip",
    "loading.fields.tokens.Tokens": "domains.language.tokens.Tokens",
    "loading.fields.tube_mask.TubeMask": "domains.self_supervised.masked.TubeMask",
    "models.chat.Chat": "domains.language.chat_model.Chat",
    "models.forecaster.Forecaster": "domains.self_supervised.next_frames.Forecaster",
    "models.policy.Policy": "domains.robots.model.Policy",
    "models.video_text.VideoText": "domains.language.video_text.VideoText",
    "sampling.clips.history.History": "domains.robots.clip.History",
    "sampling.samplers.by_time.ByTime": "domains.timelines.sampler.ByTime",
    "tasks.boxes.Boxes": "domains.boxes.task.Boxes",
    "tasks.chat.Chat": "domains.language.chat_task.Chat",
    "tasks.contrastive.Contrastive": "domains.self_supervised.contrastive.Contrastive",
    "tasks.imitation.Imitation": "domains.robots.task.Imitation",
    "tasks.keypoints.Keypoints": "domains.keypoints.task.Keypoints",
    "tasks.masked.Masked": "domains.self_supervised.masked.Masked",
    "tasks.next_frames.NextFrames": "domains.self_supervised.next_frames.NextFrames",
    "tasks.timeline.task.Timeline": "domains.timelines.task.Timeline",
    "tasks.zero_shot.ZeroShot": "domains.language.zero_shot.ZeroShot",
    "loading.collate.batch_crop.BatchCrop": "loading.collate.crops.BatchCrop",
    "loading.collate.center_crop.CenterCrop": "loading.collate.crops.CenterCrop",
    "loading.collate.pad.Pad": "loading.collate.crops.Pad",
    "loading.collate.resize.Resize": "loading.collate.crops.Resize",
    "loading.collate.full_size.FullSize": "loading.collate.uncropped.FullSize",
    "loading.collate.stack.Stack": "loading.collate.uncropped.Stack",
    "loading.fields.lengths.Lengths": "loading.fields.simple.Lengths",
    "loading.fields.times.Times": "loading.fields.simple.Times",
    "training.optimizers.adamw.AdamW": "training.optimizers.stock.AdamW",
    "training.optimizers.sgd.SGD": "training.optimizers.stock.SGD",
    "models.linear.Linear": "models.small.Linear",
    "models.mlp.MLP": "models.small.MLP",
    "models.motion.Motion": "models.small.Motion",
    "models.none.NoModel": "models.small.NoModel",
    "models.tiny.Tiny": "models.small.Tiny",
    "callbacks.tensorboard.TensorBoard": "callbacks.loggers.TensorBoard",
    "callbacks.wandb.WandB": "callbacks.loggers.WandB",
    "catalog.sources.hmdb51.HMDB51": "catalog.sources.public.HMDB51",
    "catalog.sources.kinetics.Kinetics": "catalog.sources.public.Kinetics",
    "catalog.sources.ssv2.SomethingSomething": "catalog.sources.public.SomethingSomething",
    "catalog.sources.frames.FrameFolders": "catalog.sources.pictures.FrameFolders",
    "catalog.sources.images.Images": "catalog.sources.pictures.Images",
}
MOVED_SECTIONS = {
    "timeline": "pipeline.domains.timelines.report.TimelineSection",
    "actions": "pipeline.domains.robots.report.ActionsSection",
}


def present_target(target: str) -> str:
    name = target.removeprefix("pipeline.")
    return f"pipeline.{MOVED[name]}" if name != target and name in MOVED else target


def with_present_targets(node: Any) -> Any:
    """Returns plain values in which each moved class has its present name. A key may be dotted, as "task._target_"."""
    if isinstance(node, list):
        return [with_present_targets(child) for child in node]
    if not isinstance(node, dict):
        return node
    return {
        key: present_target(str(child)) if str(key).endswith("_target_") else with_present_targets(child)
        for key, child in node.items()
    }


def present_record(record: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's record as this release would have written it."""
    # The first release did not record what its task shows, having only classes or a loss.
    shown = {"headline": ["top1"], "sections": ["confusion"]} if record.get("classes") else {}
    record = {"headline": [], "sections": [], **shown, **record}
    if "criterion" not in record:  # which releases up to 0.3 did not record
        name = next(iter(record["headline"]), "loss")
        record["criterion"] = {"metric": f"val_{name}", "is_error": name.endswith(("loss", "mae", "mse", "error"))}
    return record | {"sections": [MOVED_SECTIONS.get(name, name) for name in record["sections"]]}
