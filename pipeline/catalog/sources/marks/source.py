"""The base of `data=keypoints` and `data=boxes`."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import PositiveInt

from pipeline.catalog.labels import Labels, Listing
from pipeline.catalog.sources.keys import refuse_table_keys
from pipeline.catalog.sources.marks.reader import PictureOrVideo
from pipeline.catalog.sources.pictures import Pictures
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.catalog.tables.files import annotation_files
from pipeline.errors import UserError
from pipeline.records import Reader
from pipeline.storage.base import AnyPath

Unit = Literal["pixels", "shares"]
Tables = list[tuple[AnyPath, str | None]]  # each with its split


class Marked(Pictures):
    # Larger frames are scaled down to this shorter side, in pixels, as they are decoded. Marks follow.
    short_side: PositiveInt | None = None

    def own_labels(self) -> Labels:
        raise NotImplementedError

    def read_marks(self, root: AnyPath) -> Listing:
        raise NotImplementedError

    def reader(self) -> Reader:
        return PictureOrVideo(short_side=self.short_side, bit_depth=self.bit_depth or 16)

    def read_as(self, labels: Labels, keep: Sequence[str] = (), readers: Mapping[str, Reader] = {}) -> Self:
        """The marks are its labels, whatever the task."""
        return super().read_as(self.own_labels(), keep, readers)

    def listing(self, root: AnyPath) -> Listing:
        refuse_table_keys(self, "Leave the key out.")
        return self.read_marks(root)

    def passed_over(self, root: AnyPath) -> list[str]:
        return []

    def class_file(self) -> None:
        return None

    def tables(self, paths: Sequence[AnyPath], wanted: str) -> Tables:
        """Of several, each has the split that its name says, if they all say one."""
        if not paths:
            raise UserError(f"There is no {wanted} in {self.annotations or self.root}. Name it with data.annotations.")
        splits = [split_in_name(path.stem) or SPLITS.get(path.parent.name.lower()) for path in paths]
        return list(zip(paths, splits if len(paths) > 1 and all(splits) else [None] * len(paths)))

    def candidates(self, root: AnyPath, suffixes: Sequence[str]) -> list[AnyPath]:
        return annotation_files(self.annotations or root, suffixes)
