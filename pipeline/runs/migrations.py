"""Runs that an earlier release began. New defaults and new checks never touch them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from pipeline.catalog.known import MARKED_FRAME, ORIGIN
from pipeline.runs.folder import Run
from pipeline.runs.moved_targets import present_target
from pipeline.storage.folders import short_fingerprint

REVISION = 4  # of the defaults and the rules for splits. A run keeps the one that it began with.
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
ROBOT_KEYS = ("episodes", "cameras", "depth", "state", "action", "believe")  # which task=imitation now adds to a mix
Node = dict[str, Any]
DefaultOf = Callable[[Node, str], Any]  # gives the default of a key that a node leaves to one of our classes


def began_earlier(run: Run) -> bool:
    return run.has_begun() and run.read_record().get("revision", 0) < REVISION


def about_earlier_release(run: Run) -> str:
    """A sentence for a run whose data or batches turn out to differ, if a correction may be the cause."""
    if not began_earlier(run):
        return ""
    version = run.read_record()["starts"][0].get("versions", {}).get("clipline") or "an earlier version"
    return f" The run began with Clipline {version}, and CHANGELOG.md lists the files that were read wrongly then."


def make_items_comparable(stored: list[Node], present: list[Node]) -> None:
    """Takes out of two lists of items whatever only one release recorded, such as all of a file's digest."""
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
    """Writes into such a run's config the keys that it left to their classes, if their default has changed."""
    for _, node, _ in _parts(stored, stored):
        for key, (earlier, present) in CHANGED_DEFAULTS.items():
            if key in CHANGED_ON_CLASSES and key not in node and default_of(node, key) in present:
                node[key] = earlier


def keep_earlier_defaults(values: Node, stored: Node, typed: Collection[str], default_of: DefaultOf) -> list[str]:
    """Puts back into a resuming job's values the defaults that its run began with, and names them."""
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
    """Up to 0.2 every model trained on padded clips, and in 0.3 those with a batch norm did."""
    return checkpoint.get("trains_on_padding", True) or (has_batch_norms and "revision" not in checkpoint)


def _class_name(node: Node) -> str:
    return present_target(str(node.get("_target_"))).rpartition(".")[2]


def _parts(values: Node, stored: Node, prefix: str = "") -> Iterator[tuple[str, Node, Node]]:
    """Yields each part that both configs have, after its name with a dot."""
    for name, node in list(values.items()):
        if isinstance(node, dict) and isinstance(stored.get(name), dict):
            yield f"{prefix}{name}.", node, stored[name]
            yield from _parts(node, stored[name], f"{prefix}{name}.")
