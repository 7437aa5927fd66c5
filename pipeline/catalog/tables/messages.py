"""Files of conversations have no plain column of paths: the video is in a list, or within a message."""

import logging
from typing import Any

from pipeline.catalog.reading import known, reading, stop_unless_begun
from pipeline.catalog.tables.base import OWN_ROWS
from pipeline.catalog.tables.cells import as_list
from pipeline.catalog.tables.header import AcceptedNames, places_of
from pipeline.catalog.tables.sheet import Sheet
from pipeline.errors import UserError

log = logging.getLogger(__name__)
ADDRESS_KEYS = ("path", "video", "url")
TIME_KEYS = {"start": ("video_start", "start_time", "start"), "end": ("video_end", "end_time", "end")}
# How another program would sample or size the frames, which the clip and the collate function decide here.
SAMPLING_KEYS = {"fps", "nframes", "num_frames", "min_frames", "max_frames", "min_pixels", "max_pixels", "total_pixels"}
SAMPLING_KEYS |= {"resized_height", "resized_width"}
KNOWN_KEYS = {"type", *ADDRESS_KEYS, *TIME_KEYS["start"], *TIME_KEYS["end"], *SAMPLING_KEYS}


def with_video_column(sheet: Sheet, columns: AcceptedNames) -> Sheet:
    """Adds columns for the videos' paths, starts and ends to a sheet of conversations."""
    places = places_of(sheet.header, {"turns": ["messages", "conversations"], "list": [*columns["path"], "videos"]})
    if "turns" not in places and not ("list" in places and sheet.header[places["list"]] == "videos"):
        return sheet
    parts = [_video_parts(as_list(cell) or []) for cell in sheet.texts(places["turns"])] if "turns" in places else []
    for row, row_parts in enumerate(parts):
        if unknown := {key for part in row_parts for key in part} - KNOWN_KEYS:
            text = f'the video has the key "{min(unknown)}", which may choose a part of it.'
            stop_unless_begun(f"{sheet.place(row)}: {text} Write video_start and video_end, or remove it. {OWN_ROWS}")
    for role, keys in TIME_KEYS.items():
        times = [next((part[key] for part in row_parts for key in keys if key in part), None) for row_parts in parts]
        if columns[role] and any(time is not None for time in times) and not known().as_begun:
            if role in places_of(sheet.header, columns):
                raise UserError(f"{sheet.where} has a {role} both in a column and in its messages. Keep one.")
            sheet = sheet.with_columns({columns[role][0]: times})
    cells = sheet.texts(places["list"] if "list" in places else places["turns"])
    if not any(cell.startswith("[") for cell in cells):
        return sheet
    paths = [_addresses(as_list(cell) or []) if cell.startswith("[") else [cell] for cell in cells]
    left_out = [row for row, row_paths in enumerate(paths) if len(row_paths) != 1]
    for row in left_out:
        reading().leave_out("", f"a conversation about {len(paths[row])} videos", sheet.place(row))
    if left_out:
        example = sheet.place(left_out[0])
        text = f"{len(left_out):,} conversations are left out, because they do not name one video, such as {example}."
        if len(left_out) == len(sheet):
            raise UserError(f'{text} Give each a key "video".')
        log.warning(text)
    added = {columns["path"][0]: [row_paths[0] for row_paths in paths if len(row_paths) == 1]}
    return sheet.without(set(left_out)).with_columns(added, hidden=places.get("list"))


def _video_parts(turns: list[Any]) -> list[dict[str, Any]]:
    """Returns the video parts of these turns. It drops null keys, which a file of fixed columns gives every part."""
    contents = [turn.get("content") for turn in turns if isinstance(turn, dict)]
    parts = [part for content in contents if isinstance(content, list) for part in content if isinstance(part, dict)]
    videos = [part for part in parts if part.get("type") == "video"]
    return [{key: value for key, value in part.items() if value is not None} for part in videos]


def _addresses(values: list[Any]) -> list[str]:
    """Returns the video paths in a list of paths or of messages."""
    in_parts = [part.get(key) for part in _video_parts(values) for key in ADDRESS_KEYS]
    return [address.removeprefix("file://") for address in [*values, *in_parts] if isinstance(address, str)]
