"""COCO's JSON of keypoints."""

import math
from collections import defaultdict
from typing import Any

from pipeline.catalog.reading import known, stop_unless_begun
from pipeline.catalog.tables.files import parse_json, read_text
from pipeline.domains.keypoints.tables import MarkedFrame
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath

FRAME_KEYS = ("frame", "frame_id", "frame_index")
NamedPoints = dict[str, tuple[float, float]]


def read_coco(path: AnyPath, encoding: str) -> list[MarkedFrame]:
    """Reads a row for each image. An image may also be a frame of a video, with a frame number and a `video_id`."""
    coco = parse_json(read_text(path, encoding), path)
    try:
        marked = _individuals(path, coco)
        videos = {video["id"]: video for video in coco.get("videos", [])}
        rows = []
        for image in coco["images"]:
            frame = next((int(image[key]) for key in FRAME_KEYS if key in image), None)
            of_video = videos.get(image.get("video_id"), {})
            file = image.get("file_name") or of_video.get("file_name") or of_video["name"]
            video = None if image.get("video_id") is None else f"the video ({image['video_id']})"
            first, *others = marked.get(str(image["id"]), [{}])
            fault = f"{len(others) + 1} individuals are marked in it, and there may be one" if others else None
            width, height = (float(image.get(side) or of_video.get(side) or 0) for side in ("width", "height"))
            size = (width, height) if width > 0 and height > 0 else None
            rows.append(MarkedFrame(f"{path}, image {image['id']}", str(file), frame, first, fault, video, size))
        ids = {str(image["id"]) for image in coco["images"]}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not COCO's JSON of keypoints, with images, annotations, and categories that name each point "
            f"({type(error).__name__}: {str(error)[:80]})."
        ) from None
    if len(ids) < len(rows):
        stop_unless_begun(f"{path} gives several images one id, so their marks cannot be told apart. Number them anew.")
    if marked and ids.isdisjoint(marked):
        raise UserError(f"{path} has marks for the image {min(marked)} and others, and lists none of them.")
    return rows


def _individuals(path: AnyPath, coco: Any) -> dict[str, list[NamedPoints]]:
    """Returns the points of each marked individual, by image id. A point is marked if its visibility is above 0."""
    names = {category["id"]: category.get("keypoints", []) for category in coco["categories"]}
    marked = defaultdict(list)
    for annotation in coco["annotations"]:
        numbers = annotation.get("keypoints") or []
        visibilities = [float(seen or 0) for seen in numbers[2::3]]
        are_marked = [seen > 0 or (seen < 0 and known().as_begun) for seen in visibilities]
        if not any(are_marked):
            continue
        points = [
            (float(x), float(y)) if is_marked else (math.nan, math.nan)
            for x, y, is_marked in zip(numbers[0::3], numbers[1::3], are_marked, strict=True)
        ]
        # Depending on the annotation program, `num_keypoints` counts the marked points, the visible ones, or all.
        counts = (sum(are_marked), visibilities.count(2), len(points), None)
        if annotation.get("num_keypoints") not in counts:
            stop_unless_begun(
                f"{path}: an annotation of image {annotation['image_id']} has {counts[0]} marked points, and says "
                f"{annotation['num_keypoints']} in num_keypoints. Mend the one that is wrong."
            )
        marked[str(annotation["image_id"])].append(dict(zip(names[annotation["category_id"]], points, strict=True)))
    return marked
