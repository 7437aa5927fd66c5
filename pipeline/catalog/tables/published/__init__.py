"""Tables with a convention of their own. Each module here has an `adapt(table, context) -> Table`.

It rewrites the rows of a table that it recognises as plain ones (a path, a label, a start and an end), and returns any
other table as it is. Add a module to read another convention, or delete one that you have no use for.
"""

import pkgutil
from collections.abc import Callable, Collection
from importlib import import_module
from typing import NamedTuple

from pipeline.catalog.folders import FileFinder
from pipeline.catalog.tables.base import Table
from pipeline.catalog.tables.columns import TimeUnit
from pipeline.records import FileIndex

Indexes = Callable[[Collection[str]], dict[str, FileIndex]]  # gives the index of each usable file, by its path


class TableContext(NamedTuple):
    finder: FileFinder
    indexes: Indexes
    time_unit: TimeUnit


def adapted(table: Table, context: TableContext) -> Table:
    for module in pkgutil.iter_modules(__path__):
        if table.rows:
            table = import_module(f"{__name__}.{module.name}").adapt(table, context)
    return table
