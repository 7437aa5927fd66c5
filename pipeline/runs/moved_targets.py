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
    "loading.future_frames.FutureFrames": "domains.self_supervised.future.FutureFrames",
    "loading.lengths.Lengths": "loading.fields.lengths.Lengths",
    "loading.second_clip.SecondClip": "domains.self_supervised.second.SecondClip",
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
    "timeline.field.FrameLabels": "domains.timelines.field.FrameLabels",
    "timeline.recordings.Recordings": "domains.timelines.generated.Recordings",
    "timeline.samplers.ByTime": "domains.timelines.sampler.ByTime",
    "timeline.task.Timeline": "domains.timelines.task.Timeline",
    "training.AdamW": "training.optimizers.adamw.AdamW",
    "training.Classification": "tasks.classification.Classification",
    "training.MLP": "models.mlp.MLP",
    "training.NoModel": "models.none.NoModel",
    "training.Regression": "tasks.regression.Regression",
    "training.SGD": "training.optimizers.sgd.SGD",
    "training.TemporalShift": "models.tsm.TemporalShift",
    "training.Tiny": "models.tiny.Tiny",
    "training.Torchvision": "models.torchvision.Torchvision",
    "training.contrastive.Contrastive": "domains.self_supervised.contrastive.Contrastive",
    "training.huggingface.HuggingFace": "models.huggingface.HuggingFace",
    "training.linear.Linear": "models.linear.Linear",
    "training.motion.Motion": "models.motion.Motion",
    "training.multilabel.Multilabel": "tasks.multilabel.Multilabel",
    "training.next_frames.Forecaster": "domains.self_supervised.forecaster.Forecaster",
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
    "loading.fields.future.FutureFrames": "domains.self_supervised.future.FutureFrames",
    "loading.fields.masks.Masks": "domains.masks.field.Masks",
    "loading.fields.points.Points": "domains.keypoints.field.Points",
    "loading.fields.points.ToFullSize": "domains.keypoints.field.ToFullSize",
    "loading.fields.second.SecondClip": "domains.self_supervised.second.SecondClip",
    "loading.fields.tokens.Tokens": "domains.language.tokens.Tokens",
    "loading.fields.tube_mask.TubeMask": "domains.self_supervised.tube_mask.TubeMask",
    "models.chat.Chat": "domains.language.chat_model.Chat",
    "models.forecaster.Forecaster": "domains.self_supervised.forecaster.Forecaster",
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
    return record | {"sections": [MOVED_SECTIONS.get(name, name) for name in record["sections"]]}
