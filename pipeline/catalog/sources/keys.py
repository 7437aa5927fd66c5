"""The `data.*` keys that all sources have. The functions that list, index and split data read them."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
)

from pipeline.catalog.kept import BATCH_NAMES
from pipeline.catalog.known import Known
from pipeline.catalog.labels import Labels, OneClass
from pipeline.catalog.streams.columns import signed_moment
from pipeline.catalog.tables.columns import ColumnNames, TimeUnit
from pipeline.common.files import home
from pipeline.errors import UserError
from pipeline.records import Reader
from pipeline.settings import Settings, Share, UserPath
from pipeline.storage.locations import Location


def _column_names(names: object) -> object:
    if not isinstance(names, list | tuple):
        names = [] if names is None else [names]
    if clash := next((name for name in names if name in BATCH_NAMES), None):
        raise ValueError(f'a batch has its own "{clash}", so give that column another name in the table')
    return names


def _seconds_or_column(offset: float | str) -> float | str:
    """A text such as 14:22:10 is a time, and any other is a column's name."""
    with suppress(UserError):
        return signed_moment(offset, "") if isinstance(offset, str) else offset
    return offset


Names = Annotated[tuple[str, ...], BeforeValidator(_column_names)]
Offset = Annotated[float | str, AfterValidator(_seconds_or_column)]


class SourceKeys(Settings):
    """The config keys of a `Source`, without its methods."""

    # A table or list, or a folder of them such as `train.txt` and `val.txt`, as a path or a URL. Without it, the
    # folders give the classes and splits.
    annotations: Location | None = None
    rows: str | None = None  # your own `module:function`, which reads `annotations` in any format and yields rows
    use_metadata: bool = True  # whether, without `annotations`, tables such as `metadata.csv` in the folders are read
    encoding: str = "utf-8"  # the text encoding of `annotations` and `classes`, such as `cp1252` or `utf-16`
    # Each column's name in the header; null guesses it, and `none` means that there is no such column.
    columns: ColumnNames = ColumnNames()
    # Other columns to carry into every batch, under any name but `inputs`, `labels`, `targets`, `lengths` and
    # `receipt`. Numbers arrive as float32 `[B]`, with NaN for an empty cell, or as float64 if float32 would change a
    # whole part, as in 20240131. Lists of numbers of one shape, as JSON, Python or NumPy prints them, arrive as `[B,
    # ...]`, and other lists as lists. Anything else, and ids such as `007`, arrives as a list of strings. Without a
    # table, each is that key of the `NAME.json` beside each file, and `caption` is also the text of a `NAME.txt`.
    keep: Names = ()
    # Whether kept columns keep their types: text in a Parquet or JSON file stays text even if it looks like a number,
    # and `true` and `false` become 1 and 0. Otherwise every column is parsed from its text, and those two stay words.
    keep_types: bool = True
    # Columns that name further files of each item: the video of another camera, or numbers for each moment as CSV,
    # Parquet or `.npy`. Each becomes a field, at the times of the inputs.
    streams: Names = ()
    # Each stream's clock minus the main video's, as in `'data.offsets={side:0.2}'` if the side camera was started 0.2 s
    # earlier. A column's name in place of the number gives each item its own.
    offsets: dict[str, Offset] | None = None
    # The column that gives the time or frame of each row in a stream of numbers, as in `'data.clocks={face:Frame}'`, or
    # `rows` for one row a frame. Null finds the column by its name, and stops if the file is ambiguous.
    clocks: dict[str, str] | None = None
    # The number that a stream's or a box's column of frames gives to a video's first frame. Null works it out from the
    # files, and stops if they do not show it.
    frames_from: Literal[0, 1] | None = None
    # The unit of a table's `start`, `end` and `duration`. Frames count from 0, and a segment stops just before its end,
    # so 0 to 30 is 30 frames.
    time_unit: TimeUnit = "seconds"
    # A file of class names in their order, one a line. Labels are then those names, or numbers that count the lines
    # from 0. If yours count from 1, number the lines, as in `1 Archery`. Without it, classes are numbered in sorted
    # order, unless the labels are whole numbers or the dataset numbers them itself. `run.json` keeps the list.
    classes: Location | None = None
    target: str | None = None  # the column that `task=regression` predicts (null: the label), or in NetCDF a variable
    labels: Labels = OneClass()  # how the label cells are read; the task chooses this, so it is in no YAML file
    stream_readers: dict[str, Reader] = {}  # the readers of the streams that fields ask for; it is in no YAML file

    index_dir: UserPath | None = None  # where indexes are kept; null means under `$CLIPLINE_HOME`
    index_workers: NonNegativeInt | None = None  # how many processes index files; null means one for each core
    # The seconds allowed for indexing one file, for each member in the listing of an archive, and for one request with
    # its retries, so that a server that only trickles bytes cannot hang a run. 0 is no limit.
    timeout: NonNegativeFloat = 600

    # The share that is set aside if the data has no validation split of its own. 0 turns validation off.
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2
    split_seed: int = 0  # the seed that chooses the validation share
    fold: NonNegativeInt | None = None  # which share to set aside in cross-validation: 0 to 4 if `val_fraction` is 0.2
    # A regular expression whose first capture in an item's path is the item's group. A group always stays in one split.
    # It overrides a `group` column. If it is to leave some paths without a group, end it with `|$`.
    group_pattern: str | None = None
    # A list of near copies, as `clipline check` and `clipline audit` write it. The automatic split keeps each group
    # together. In the data's own splits, a copy of a validation or test item is left out of training.
    copies: UserPath | None = None
    # Whether the automatic split keeps identical files together. Otherwise the copy in training is left out.
    group_copies: bool = True
    # Whether names such as `v_Jump_g01_c02.avi` count as parts of one recording, which must stay in one split.
    group_parts: bool = True
    # Lets validation and test share items, copies and groups with training. Their scores will then be too good.
    allow_leaks: bool = False
    # What stored runs say about the items. Commands set it, so it is in no YAML file.
    known_items: Known = Field(default=Known(), exclude=True, repr=False)

    # The folder, archive or URL that holds the files. The choices that can generate their data do so if it is null.
    root: Location | None = None
    # The share of any one split that may be lost to unusable items or damaged clips. Above it, a command stops.
    max_bad_fraction: Share = 0.1
    # Whether a long run of zeros at the end of a tar is the padding of `tar -b`, and not a download that broke off.
    padded_tars: bool = False
    # A dataset of at least this many items is listed once, and its catalog is saved beside the indexes. Null never
    # saves one.
    save_catalog_from: NonNegativeInt | None = 20_000
    # The megabytes of a bucket's or web server's most recent files that each worker keeps. At most half of that is
    # fetched ahead.
    fetch_mb: PositiveFloat = 256

    @field_validator("group_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(r"put brackets around the part that names the group, as in (.*)_c\d+")
        except re.error as error:
            raise ValueError(f"this is not a regular expression ({error})") from None
        return pattern


def index_folder(keys: SourceKeys) -> Path:
    """Returns the folder that keeps indexes, the listings of archives and saved catalogs."""
    return keys.index_dir or home() / "indexes"


def stream_columns(keys: SourceKeys, names: Collection[str]) -> list[str]:
    """Returns the table's columns that give the files and offsets of these streams."""
    offsets = [offset for name, offset in (keys.offsets or {}).items() if name in names and isinstance(offset, str)]
    return [*(name for name in keys.streams if name in names), *offsets]


def table_key(keys: SourceKeys) -> str | None:
    """Returns the first key that is set and only applies to a table, if there is one."""
    given = {
        "keep": keys.keep,
        "columns": keys.columns.named(),
        "time_unit": keys.time_unit != "seconds",
        "rows": keys.rows,
        "streams": keys.streams,
        "offsets": stream_columns(keys, keys.stream_readers),
    }
    return next((key for key, value in given.items() if value), None)


def refuse_table_keys(keys: SourceKeys, fix: str) -> None:
    """Refuses the keys that would have no effect, in a source that reads no table of the user's."""
    if key := table_key(keys):
        subject = f"data.{key}"
        if key == "keep":
            subject = f"If {keys.keep[0]} is a field, add fields=[{keys.keep[0]}]. data.keep, like sampler.column,"
        raise UserError(f"{subject} is for the columns of your own table, and this data has none. {fix}")
