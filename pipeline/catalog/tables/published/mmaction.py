"""MMAction2 lists folders of frames as `folder count label`. The folders show whether the first number is a count."""

import logging
import re

from pipeline.catalog.tables.base import Table
from pipeline.catalog.tables.evidence import sample
from pipeline.catalog.tables.headerless import GAP, REST
from pipeline.catalog.tables.published import TableContext
from pipeline.storage.folders import suffix_of

log = logging.getLogger(__name__)
LINE = re.compile(rf"(\d{{1,9}}){GAP}(\d+(?:{GAP}\d+)*)")


def adapt(table: Table, context: TableContext) -> Table:
    if table.header:
        return table
    lines = [(row, match) for row in table.rows if (match := LINE.fullmatch(row.cells.get(REST, "")))]
    if len(lines) < len(table.rows):
        return table
    counts = {context.finder.find(row.cells["path"]): (row.where, int(match[1])) for row, match in sample(lines)}
    indexes = context.indexes([path for path in counts if suffix_of(path) not in context.finder.suffixes])
    # A list that was made for optical flow counts one frame fewer.
    wrong = [path for path, index in indexes.items() if abs(index.length - counts[path][1]) > 1]
    if wrong:
        where, count = counts[wrong[0]]
        log.warning(
            f"{where}: {wrong[0]} has {indexes[wrong[0]].length:,} frames, and not {count:,}. The first number is not "
            f"the count of frames in {len(wrong)} of {len(indexes)} folders that were checked."
        )
    if len(wrong) >= len(indexes) / 2:
        return table
    return table._replace(rows=[row.with_cells(**{REST: match[2]}) for row, match in lines])
