"""`clipline prepare`: a copy of a folder of videos that is several times quicker to read at random."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import av
import numpy as np
from pydantic import Field, NonNegativeInt

from pipeline.common.access import mode_of_copy
from pipeline.common.clock import end_time
from pipeline.common.files import atomic, hold_lock, partial_of, printable, read_json, write_json
from pipeline.common.full_disk import FullDisk
from pipeline.common.processes import parallel_map
from pipeline.errors import BadFile, UserError
from pipeline.records import Reader
from pipeline.seeding import derive
from pipeline.settings import Settings, UserPath
from pipeline.video.container import ToRgb, open_video, preferred_stream
from pipeline.video.decode import decode
from pipeline.video.encode import write_video
from pipeline.video.faults import explained
from pipeline.video.kinds import OF_PIXELS, OF_TIMES
from pipeline.video.reader import Video, VideoReader

FORMAT = 1
NOTES = ".clipline"  # in the destination: one note for each finished file, which is what makes it resumable
PSNR_FRAMES = 8
CURRENT = {"corrected": True, "right_track": True}  # marks a copy without the faults of earlier releases


class Prepared(NamedTuple):
    path: str
    source_bytes: int = 0
    bytes: int = 0
    psnr: float = 0.0
    reused: bool = False
    failure: str | None = None


def notes_on_copies(root: Path, paths: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns `prepare`'s note for each of these files that is a prepared copy."""

    @cache
    def destination_of(folder: str) -> Path | None:
        return next(
            (parent for parent in [root / folder, *(root / folder).parents] if os.path.isdir(parent / NOTES)), None
        )

    notes = {}
    for path in paths:
        if destination := destination_of(path.rpartition("/")[0]):
            note = _note_path(destination, (root / path).relative_to(destination).as_posix())
            if os.path.isfile(note):
                notes[path] = read_json(note, FORMAT)
    return notes


def _note_path(destination: Path, path: str) -> Path:
    return destination / NOTES / f"{derive(path):016x}.json"


class Prepare(Settings):
    source: UserPath
    destination: UserPath
    short_side: Annotated[int, Field(ge=2)] | None = 256
    crf: Annotated[float, Field(ge=1, le=51)] = 20
    workers: NonNegativeInt | None = None

    def reader(self) -> Reader:
        return VideoReader()

    def target(self, path: str) -> Path:
        return self.destination / path

    def recipe(self, source: Path) -> list[object]:
        """Returns what a copy depends on. The copy is made again when any of it changes."""
        return [self.reader().stamp(source), self.short_side, self.crf]

    def source_bytes(self, source: Path) -> int:
        return source.stat().st_size

    def run(self) -> list[Prepared]:
        paths = self.reader().find(self.source) if self.source.is_dir() else []
        if not paths:
            raise UserError(f"{self.source} is not a folder with videos in it.")
        if self.destination.resolve().is_relative_to(self.source.resolve()):
            raise UserError(f"{self.destination} is inside {self.source}. Choose a destination outside the source.")
        sources = {os.path.realpath(self.source / path) for path in paths}
        for path in paths:
            if os.path.realpath(self.target(path)) in sources or not self._may_replace(path):
                raise UserError(
                    f"{self.target(path)} exists, and is not a copy that prepare made of {self.source / path}. "
                    "Move it away, or choose an empty destination."
                )
        (self.destination / NOTES).mkdir(parents=True, exist_ok=True)
        endings = Counter(map(_ending, paths))
        tasks = [(path, endings[_ending(path)] > 1) for path in paths]
        with ExitStack() as stack:
            if not hold_lock(self.destination / NOTES / "lock", stack):
                raise UserError(f"Another prepare is writing to {self.destination}. Wait for it to end.")
            try:
                return list(parallel_map(self._one, tasks, "Preparing", self.workers))
            except FullDisk:
                for path in paths:  # the other workers were stopped in the middle of theirs
                    partial_of(self.target(path)).unlink(missing_ok=True)
                raise

    def _note(self, path: str) -> dict[str, Any]:
        note = _note_path(self.destination, path)
        return read_json(note, FORMAT) if note.exists() else {}

    def _may_replace(self, path: str) -> bool:
        """Whether the target is absent, or is still the copy that we made of this very source."""
        target = self.target(path)
        if not os.path.lexists(target):
            return True
        note = self._note(path)
        if not target.is_file() or target.stat().st_size != note.get("bytes"):
            return False
        made_of = Path(note.get("source", self.source / path))
        return not made_of.exists() or made_of.resolve() == (self.source / path).resolve()  # a source may move

    def _one(self, task: tuple[str, bool]) -> Prepared:
        path, shares_ending = task
        source, target = self.source / path, self.target(path)
        note_path = _note_path(self.destination, path)
        try:
            wanted = self.recipe(source)
            note = self._note(path)
            reused = note.get("from") == wanted and target.exists()
            if reused and not CURRENT.items() <= note.items():  # an earlier release made this copy
                is_first = not note.get("corrected")
                reused = not (is_first and (shares_ending or _was_misread(source))) and not _took_stills(source)
                if reused:
                    write_json(note_path, note | CURRENT)
            if reused and "size" not in note:
                write_json(note_path, note | CURRENT | self._about(source))
            if not reused:
                target.unlink(missing_ok=True)  # it is outdated, so it must not stay if no better one can be made
                mode = mode_of_copy(source, target.parent)
                with atomic(target, mode=mode) as partial, explained(source, "cannot be converted"):
                    psnr = self._encode(source, partial)
                    note = {"format": FORMAT, "from": wanted, "bytes": partial.stat().st_size, "psnr": psnr}
                    note |= self._about(source)
                    # Write the note before the copy gets its name. Otherwise a kill could leave a copy without a note,
                    # which would look like one of the user's own files.
                    write_json(note_path, note | CURRENT | {"source": printable(str(source))})
        except BadFile as error:
            return Prepared(path, failure=error.reason)
        return Prepared(path, self.source_bytes(source), note["bytes"], note["psnr"], reused)

    def _about(self, source: Path) -> dict[str, Any]:
        """Returns the original's size and fingerprint, for the note.

        The size is needed to rescale annotations that are in pixels. The fingerprint identifies the video to a model
        that was trained on the original.
        """
        details = self.reader().index(source).details
        return {"size": [details["width"], details["height"]], "fingerprint": self.reader().fingerprint(source)}

    def _encode(self, source: Path, target: Path) -> float:
        """Writes the copy, reads it back, and returns its PSNR against the resized source."""
        video = Video(source, short_side=self.short_side)
        # 4:2:0 needs even sides, so 256 x 455 becomes 256 x 456.
        size = (video.height + video.height % 2, video.width + video.width % 2)
        turns = video.index.details["turns"]
        mirrored = video.index.details.get("mirrored", False)
        to_rgb = ToRgb(*size, turns, mirrored)
        samples: dict[int, Any] = dict.fromkeys(sample_numbers(len(video)))

        def frames() -> Iterator[av.VideoFrame]:
            for number, frame in decode(video.path, video.index.details, list(range(len(video)))):
                if number in samples:
                    samples[number] = to_rgb(frame)
                yield frame

        shape = {"size": size, "quarter_turns": turns, "mirrored": mirrored}
        write_video(target, frames(), video.times, **shape, end=end_time(video.index), crf=self.crf, reproducible=True)
        return quality(source, target, len(video), samples)


def sample_numbers(length: int) -> list[int]:
    return np.linspace(0, length - 1, PSNR_FRAMES).astype(int).tolist()


def quality(source: Path, target: Path, length: int, samples: dict[int, np.ndarray]) -> float:
    """Reads a copy back, and returns its PSNR against some of the frames that went into it."""
    copy = Video(target)
    if len(copy) != length:
        raise BadFile(source, f"its copy has {len(copy)} frames, not {length}")
    error = np.mean(np.square(copy.read(samples).astype(np.float32) - np.stack(list(samples.values()))))
    return 10 * math.log10(255**2 / max(float(error), 1e-5))


def _ending(path: str) -> tuple[str, str]:
    """Returns a path's folder and the last 100 characters of its name.

    The first release used one temporary file for all paths that share these, so its copies of them may be mixed up.
    """
    folder, name = os.path.split(path)
    return folder, name[-100:]


def _was_misread(source: Path) -> bool:
    """Whether a copy by the first release has the wrong pixels or times. It did keep uneven times between frames."""
    index = VideoReader().index(source)
    return bool(set(index.corrections) & (OF_PIXELS | OF_TIMES)) or "last_frame_seconds" in index.details


def _took_stills(source: Path) -> bool:
    """Whether a copy by an earlier release is of a track of stills. A folder of frames has no tracks."""
    if source.is_dir():
        return False
    with open_video(source) as (container, stream):
        return preferred_stream(source, container).index != stream.index
