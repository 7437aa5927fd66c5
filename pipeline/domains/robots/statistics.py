"""What a model or a task measures of a stream of numbers, to normalise it."""

import numpy as np

from pipeline.records import Catalog


def scale_of(rows: np.ndarray) -> np.ndarray:
    """Returns each column's standard deviation plus the median one, so that a still joint's noise is not amplified."""
    spread = np.nan_to_num(np.nanstd(rows, axis=0))
    return np.where(spread > 0, spread + np.median(spread), np.median(spread) or 1.0)


def training_rows(catalog: Catalog, name: str, most_items: int = 500) -> list[np.ndarray]:
    """Returns all rows of a stream of numbers for up to `most_items` evenly spaced items, for normalisation."""
    rows = []
    for number in np.unique(np.linspace(0, len(catalog) - 1, most_items).astype(int)).tolist():
        files, item = catalog.streams[name].files.owner(number)
        frames = files.firsts[item] + np.arange(files.lengths[item])
        rows.append(np.asarray(files.reader.read(files.root / files.path(item), files.stored(item).index, frames).data))
    return rows
