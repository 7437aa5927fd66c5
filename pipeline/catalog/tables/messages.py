"""Files of conversations have no plain column of paths: the video is in a list, or within a message."""

import logging
from typing import Any

from pipeline.catalog.reading import reading
from pipeline.catalog.tables.base import Columns, Sheet, places_of
from pipeline.catalog.tables.cells import as_list
from pipeline.errors import UserError

log = logging.getLogger(__name__)
ADDRESS_KEYS = ("path", "video", "url")


def with_video_column(sheet: Sheet, columns: Columns) -> Sheet:
    """Adds a column "path" to a sheet of conversations that has none, or has lists in it."""
    places = places_of(sheet.header, {"turns": ["messages", "conversations"], "list": [*columns["path"], "videos"]})
    if "turns" not in places:
        return sheet
    cells = sheet.column(places.get("list", places["turns"]))
    if not any(cell.startswith("[") for cell in cells):
        return sheet
    width = len(sheet.header)
    records, left_out = [], []
    for record, cell in zip(sheet.records, cells):
        paths = _addresses(as_list(cell) or []) if cell.startswith("[") else [cell]
        if len(paths) == 1:
            records.append(record._replace(cells=[*(record.cells + [""] * width)[:width], paths[0]]))
        else:
            left_out.append(record.where)
            reading().leave_out("", f"a conversation about {len(paths)} videos", record.where)
    if left_out:
        text = (
            f"{len(left_out):,} conversations are left out, because they do not name one video, such as {left_out[0]}."
        )
        if not records:
            raise UserError(f'{text} Give each a key "video".')
        log.warning(text)
    header = ["" if at == places.get("list") else name for at, name in enumerate(sheet.header)]
    return Sheet(sheet.where, [*header, columns["path"][0]], records)


def _addresses(values: list[Any]) -> list[str]:
    """Of a list of paths, or of the video parts in a list of messages."""
    contents = [each.get("content") for each in values if isinstance(each, dict)]
    parts = [part for content in contents if isinstance(content, list) for part in content if isinstance(part, dict)]
    in_parts = [part.get(key) for part in parts if part.get("type") == "video" for key in ADDRESS_KEYS]
    return [each.removeprefix("file://") for each in [*values, *in_parts] if isinstance(each, str)]
