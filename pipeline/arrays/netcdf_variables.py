"""Applies the CF conventions to find a file's data variables, its spatial axes, and the times of its rows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from pipeline.arrays.netcdf_files import import_netcdf4
from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath

MASKING = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"}
SPATIAL_NAME = r"(nav_|grid_|[rn])?(lat|lon)(itude|gitude)?(_?\d)?|n?[xy]|south_north|west_east|(north|east)ing"
REFERRING = ("coordinates", "bounds", "climatology", "grid_mapping", "ancillary_variables", "cell_measures")
TIME_NAMES = ("time", "valid_time", "t")  # the usual names of the variable that holds a scene's time


def data_variables(file: Any) -> list[str]:
    """Names the variables that are neither coordinates nor there to describe another."""
    texts = [str(getattr(owner, name, "")) for owner in [file, *file.variables.values()] for name in REFERRING]
    others = {*file.dimensions, *" ".join(texts).split(), "time", "lat", "lon", "latitude", "longitude"}
    return [name for name, variable in file.variables.items() if name not in others and _is_numbers(variable)]


def has_variable(file: Any, name: str) -> bool:
    with suppress(IndexError, KeyError):
        return file[name] is not None
    return False


def checked_variable(path: AnyPath, file: Any, name: str) -> Any:
    if not has_variable(file, name):
        raise BadFile(path, f'no variable "{name}". It has: {", ".join([*file.variables, *file.groups])}')
    variable = file[name]
    if isinstance(variable, import_netcdf4().Dataset):
        inside = ", ".join(f"{name}/{child}" for child in [*variable.variables, *variable.groups])
        raise BadFile(path, f'"{name}" is a group, and not a variable. It has: {inside or "nothing"}')
    if np.dtype(variable.dtype).kind not in "iuf":
        raise BadFile(path, f'"{name}" is not an array of numbers')
    if isinstance(variable.datatype, import_netcdf4().VLType):
        raise BadFile(path, f'"{name}" is a variable-length array. Pad its rows to one length')
    if variable.dtype.itemsize == 1 and not MASKING & set(variable.ncattrs()):
        variable.set_auto_mask(False)  # some versions of netCDF4 treat an ordinary byte of 255 as missing
    return variable


def _is_numbers(variable: Any) -> bool:
    return np.dtype(variable.dtype).kind in "iuf" and bool(variable.dimensions)


def is_spatial(variable: Any, dimension: str) -> bool:
    """Tells whether a dimension is an axis of a map, by its name or by its coordinates' CF attributes."""
    coordinates = variable.group().variables.get(dimension)
    axis, units = (str(getattr(coordinates, name, "")) for name in ("axis", "units"))
    by_name = re.fullmatch(SPATIAL_NAME, dimension, re.I)
    return bool(by_name or axis in ("X", "Y") or re.match(r"degrees?_[NEne]", units))


def is_scene(variable: Any) -> bool:
    """Tells whether a variable is one map or one number, with no dimension in front to count samples."""
    spatial = [is_spatial(variable, name) for name in variable.dimensions]
    return not spatial or (spatial[0] and sum(spatial) > 1)


class Axes(NamedTuple):
    times: list[float] | None  # the time of each row, in seconds since 1970
    ends: list[tuple[int, float, float]]  # each other dimension's size, and its first and last coordinate or NaN

    def same_grid(self, other: "Axes") -> bool:
        if len(self.ends) != len(other.ends):
            return False
        one, two = np.array(self.ends), np.array(other.ends)
        return bool((np.isclose(one, two, atol=1e-4) | np.isnan(one - two)).all())


def read_axes(variable: Any, axis: int | None) -> Axes:
    known = variable.group().variables
    ends = []
    for at, (name, size) in enumerate(zip(variable.dimensions, variable.shape)):
        if at != axis:
            on_map = name in known and _is_numbers(known[name]) and known[name].ndim == 1 and is_spatial(variable, name)
            first, last = (float(known[name][0]), float(known[name][-1])) if on_map else (np.nan, np.nan)
            ends.append((size, first, last))
    names = TIME_NAMES if axis is None else (variable.dimensions[axis], *TIME_NAMES)
    rows = 1 if axis is None else variable.shape[axis]
    clocks = [known[name] for name in names if name in known and known[name].size == rows]
    return Axes(next(filter(None, map(_seconds, clocks)), None), ends)


def gaps_in(times: Sequence[float] | np.ndarray | None) -> list[int]:
    """Returns the rows that follow a gap in time: a step of over 1.5 times the usual one.

    Steps within 15% of the usual one count as regular, because months differ in length by a tenth. Irregular rows, such
    as events, have no usual step, and so no gaps.
    """
    if times is None or len(times) < 3:
        return []
    steps = np.diff(times)
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    is_regular = usual > 0 and np.mean(abs(steps - usual) <= 0.15 * usual) >= 0.5
    return (np.flatnonzero(steps > 1.5 * usual) + 1).tolist() if is_regular else []


def time_gaps(variable: Any, axis: int | None) -> list[int]:
    """Applies `gaps_in` to one file. Its times are all in one unit, so they need no converting."""
    clock = None if axis is None else variable.group().variables.get(variable.dimensions[axis])
    if clock is None or clock.ndim != 1 or " since " not in str(getattr(clock, "units", "")):
        return []
    return gaps_in(np.ma.filled(clock[...].astype(np.float64), np.nan))


def _seconds(clock: Any) -> list[float] | None:
    """Converts a variable of times to seconds since 1970, because each file may count from a date of its own."""
    library = import_netcdf4()
    calendar = getattr(clock, "calendar", "standard")
    try:
        dates = library.num2date(np.ravel(clock[...]), clock.units, calendar)
        return [float(time) for time in library.date2num(dates, "seconds since 1970-01-01", calendar)]
    except (AttributeError, ValueError, TypeError, OverflowError):  # it has no units, or they are not units of time
        return None
