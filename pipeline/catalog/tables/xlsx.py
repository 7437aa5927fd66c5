"""A workbook's cells, as a person sees them: merged ones filled, formulas by their results, and times as typed."""

import datetime
import io
import re
import zipfile
from typing import Any

from pipeline.catalog.tables.base import UNSAVED
from pipeline.catalog.tables.files import check_size, read_bytes
from pipeline.catalog.tables.header import Expected, find_header
from pipeline.catalog.tables.sheet import Sheet, cell_text, columns_of
from pipeline.errors import UserError, missing_extra
from pipeline.storage.base import AnyPath

WITHOUT_SECONDS = re.compile(r"(hh?|\[hh?\]):mm(;@)?", re.IGNORECASE)
Grid = list[list[str]]


def read_workbook(path: AnyPath, encoding: str, expected: Expected) -> Sheet:
    """Reads the one sheet that has such a table. Its header may lie below a title."""
    content = read_bytes(path)
    try:
        check_size(path, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        grids = _grids(content)
    except UserError:
        raise
    except ImportError:
        raise missing_extra("xlsx", "openpyxl") from None
    except Exception as error:  # the zip, the XML and the library each have their own kinds
        raise UserError(f"{path} is not readable as a workbook ({str(error)[:120]}).") from None
    sheets = {}
    first_filled = None
    for name, grid in grids.items():
        width = max(map(len, grid), default=0)
        check_size(path, cells=width * len(grid))
        grid = [cells + [""] * (width - len(cells)) for cells in grid]
        if header := find_header([*grid, [], []].__getitem__, len(grid), expected):
            prefix, marks = f"{path}, {name}, row ", range(header.first_row + 1, len(grid) + 1)
            names = header.names + [""] * (width - len(header.names)) if header.names else []
            columns = columns_of(path, names, grid[header.first_row :])
            sheets[name] = Sheet(f"{prefix}{header.line + 1}", names, columns, prefix, marks, above=grid[: header.line])
        first_filled = first_filled or next((cells for cells in grid if any(cells)), None)
    if len(sheets) > 1:
        raise UserError(
            f"{path} has a table on several sheets: {', '.join(sheets)}. "
            "Keep one, with a split column if you need one, or save each as a file of its own."
        )
    names = first_filled or []
    return sheets.popitem()[1] if sheets else Sheet(str(path), names, columns_of(path, names, []), "", [])


def _grids(content: bytes) -> dict[str, Grid]:
    from openpyxl import load_workbook

    # XlsxWriter, and so pandas, saves 0 for every formula, and asks the next program to work them all out.
    zeros_are_unsaved = b'fullCalcOnLoad="1"' in zipfile.ZipFile(io.BytesIO(content)).read("xl/workbook.xml")
    results, formulas = (load_workbook(io.BytesIO(content), read_only=True, data_only=only) for only in (True, False))
    grids = {}
    for sheet, as_written in zip(results.worksheets, formulas.worksheets):
        with sheet._get_source() as file:  # the quick, read-only mode tells nothing of merged cells
            xml = file.read()
        cells = _cells(sheet)
        grid = _as_shown(cells)
        for row, written in enumerate(_cells(as_written) if re.search(rb"<(\w+:)?f[ >]", xml) else ()):
            for at in (at for at, cell in enumerate(written) if cell.data_type == "f"):
                result = cells[row][at]
                is_empty_text = result.data_type == "str"
                if (result.value is None and not is_empty_text) or (result.value == 0 and zeros_are_unsaved):
                    grid[row][at] = UNSAVED
        for merged in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', xml):
            _fill_down(grid, merged.decode())
        grids[sheet.title] = grid
    return grids


def _cells(sheet: Any) -> list[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    return list(sheet.iter_rows())


def _as_shown(cells: list[tuple[Any, ...]]) -> Grid:
    """Returns the cells as text. A spreadsheet stores a typed 1:02 as 62 minutes, but here it is 62 seconds.

    Excel shows a typed 25:30 as 25:30:00. Only the other cells tell that from a time of over a day.
    """
    from openpyxl.utils.datetime import to_excel

    def lacks_seconds(cell: Any) -> bool:
        return cell.value is not None and cell.is_date and bool(WITHOUT_SECONDS.fullmatch(cell.number_format))

    typed_so = any(lacks_seconds(cell) for row in cells for cell in row)

    def shown(cell: Any) -> str:
        value = cell.value
        is_long = isinstance(value, datetime.timedelta) and value.days > 0 and value.total_seconds() % 60 == 0
        if not (lacks_seconds(cell) or (typed_so and is_long)):
            return cell_text(value)
        minutes, seconds = divmod(round(to_excel(value) * 86_400) // 60, 60)
        return f"{minutes}:{seconds:02}"

    return [list(map(shown, row)) for row in cells]


def _fill_down(grid: Grid, merged: str) -> None:
    """Copies the first cell of a merged range such as "C2:C5" down its rows. An otherwise blank row stays blank."""
    from openpyxl.utils import range_boundaries

    column, top, _, bottom = range_boundaries(merged)
    if top > len(grid) or column > len(grid[top - 1]):
        return
    for row in filter(any, grid[top:bottom]):
        row += [""] * (column - len(row))
        row[column - 1] = grid[top - 1][column - 1]
