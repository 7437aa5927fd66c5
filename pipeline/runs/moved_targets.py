"""The `_target_`s of earlier releases, which stand in stored configs and in users' YAML files."""

from typing import Any

# Both sides are below `pipeline`.
MOVED = {
    "catalog.Descriptors": "catalog.sources.descriptors.Descriptors",
    "catalog.HMDB51": "catalog.sources.hmdb51.HMDB51",
    "catalog.Kinetics": "catalog.sources.kinetics.Kinetics",
    "catalog.NetCDF": "catalog.sources.netcdf.NetCDF",
    "catalog.SomethingSomething": "catalog.sources.ssv2.SomethingSomething",
    "catalog.Synthetic": "catalog.sources.synthetic.Synthetic",
    "catalog.UCF101": "catalog.sources.ucf101.UCF101",
    "catalog.Videos": "catalog.sources.folder.Videos",
    "catalog.frames.FrameFolders": "catalog.sources.frames.FrameFolders",
    "catalog.generated.Generated": "catalog.sources.generated.Generated",
    "catalog.generated.Waves": "catalog.sources.generated.Waves",
    "catalog.images.Images": "catalog.sources.images.Images",
    "catalog.mix.Mix": "catalog.sources.mix.Mix",
    "catalog.tagged.Tagged": "catalog.sources.tagged.Tagged",
    "loading.BatchCrop": "loading.collate.batch_crop.BatchCrop",
    "loading.Cache": "loading.cache.base.Cache",
    "loading.CenterCrop": "loading.collate.center_crop.CenterCrop",
    "loading.ClipCrop": "loading.collate.clip_crop.ClipCrop",
    "loading.PersistentShared": "loading.loader.persistent_shared.PersistentShared",
    "loading.Respawn": "loading.loader.respawn.Respawn",
    "loading.SamplerDriven": "loading.loader.sampler_driven.SamplerDriven",
    "loading.Stack": "loading.collate.stack.Stack",
    "loading.Streaming": "loading.loader.streaming.Streaming",
    "loading.decode_ahead.Ahead": "loading.cache.ahead.Ahead",
    "loading.future_frames.FutureFrames": "loading.fields.future.FutureFrames",
    "loading.lengths.Lengths": "loading.fields.lengths.Lengths",
    "loading.second_clip.SecondClip": "loading.fields.second.SecondClip",
    "loading.whole_frame.Pad": "loading.collate.pad.Pad",
    "loading.whole_frame.Resize": "loading.collate.resize.Resize",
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
    "timeline.field.FrameLabels": "loading.fields.frame_labels.FrameLabels",
    "timeline.recordings.Recordings": "catalog.sources.recordings.Recordings",
    "timeline.samplers.ByTime": "sampling.samplers.by_time.ByTime",
    "timeline.task.Timeline": "tasks.timeline.task.Timeline",
    "training.AdamW": "training.optimizers.adamw.AdamW",
    "training.Classification": "tasks.classification.Classification",
    "training.MLP": "models.mlp.MLP",
    "training.NoModel": "models.none.NoModel",
    "training.Regression": "tasks.regression.Regression",
    "training.SGD": "training.optimizers.sgd.SGD",
    "training.TemporalShift": "models.tsm.TemporalShift",
    "training.Tiny": "models.tiny.Tiny",
    "training.Torchvision": "models.torchvision.Torchvision",
    "training.contrastive.Contrastive": "tasks.contrastive.Contrastive",
    "training.huggingface.HuggingFace": "models.huggingface.HuggingFace",
    "training.linear.Linear": "models.linear.Linear",
    "training.motion.Motion": "models.motion.Motion",
    "training.multilabel.Multilabel": "tasks.multilabel.Multilabel",
    "training.next_frames.Forecaster": "models.forecaster.Forecaster",
    "training.next_frames.NextFrames": "tasks.next_frames.NextFrames",
    "training.timm_frames.Timm": "models.timm.Timm",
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
