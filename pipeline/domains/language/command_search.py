"""Finds the moments that fit a text, in a folder of videos."""

import logging
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.app.arguments import add_overrides, count, user_path
from pipeline.app.console import messages_on_stderr
from pipeline.app.predicting.extractor import Extractor
from pipeline.app.predicting.feature_folder import Extraction
from pipeline.catalog.features import feature_name
from pipeline.catalog.items import Item
from pipeline.common.access import private_folder
from pipeline.common.clock import frames_between
from pipeline.common.files import home, printable
from pipeline.common.outputs import named_output
from pipeline.domains.language.moments import Moment, Windows, best_moments, in_pieces, moments_of, windows
from pipeline.domains.language.video_text import VideoText
from pipeline.errors import BadFile, UserError
from pipeline.reporting.examples import FRAMES, filmstrip
from pipeline.reporting.report import render
from pipeline.seeding import derive

log = logging.getLogger(__name__)
WINDOW_SECONDS = 2  # the length of a window, for a model that sees motion


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("text", help="what to look for, in plain words")
    add_overrides(parser)
    parser.add_argument("--top", type=count, default=10, help="how many moments to print (default: 10)")
    parser.add_argument(
        "--step", type=float, default=1.0, metavar="SECONDS", help="from one window to the next (default: 1)"
    )
    parser.add_argument("--page", type=user_path, metavar="FILE.html", help="also write a page with frames of each")
    parser.add_argument(
        "--store", type=user_path, metavar="FOLDER", help="where the embeddings go (default: under $CLIPLINE_HOME)"
    )
    parser.set_defaults(function=search)


def search(text: str, overrides: list[str], top: int, step: float, page: Path | None, store: Path | None) -> None:
    if not text.strip() or text.startswith(("data.", "model.", "data=", "model=")):
        raise UserError('The text comes first, as in: clipline search "a dog jumps" data.root=FOLDER')
    if not 0.01 <= step <= 86_400:
        raise UserError("--step must be from 0.01 to 86,400.")
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--page takes an .html file to write, which {page} is not.")
    with messages_on_stderr():
        extraction, moments = _scored_windows(text, overrides, step, store)
    hits = best_moments(moments, top)
    for hit in hits:
        path = printable(hit.item.entry.path).replace("\t", "\\t").replace("\n", "\\n")
        print(f"{path}\t{hit.start:.2f}\t{hit.end:.2f}\t{hit.score:.4f}")
    if page:
        shown = [(printable(hit.item.entry.path), hit, _frames(extraction, hit)) for hit in hits]
        with messages_on_stderr():
            with named_output(page, extraction.schedule.catalog.mode_of_copies(page.parent)) as partial:
                partial.write_bytes(render("search.html", name=text, root=printable(str(extraction.root)), hits=shown))
            log.info(f"Written to {page}")


def _scored_windows(
    text: str, overrides: list[str], step: float, store: Path | None
) -> tuple[Extraction, list[Moment]]:
    extractor, model = _extractor(overrides, step)
    wanted = model.embed_texts([text])[0].numpy()
    extraction = Extraction.of_data(extractor, cut=lambda items: _pieces(items, step))
    extraction.settings["--step"] = step
    if not store:
        store = home() / "search" / f"{derive(repr(sorted(extraction.settings.items()))):016x}"
        private_folder(store.parent, store)
    if failures := extraction.fill(store):
        log.warning(f"These have a damaged part, which is not searched: {', '.join(dict.fromkeys(failures))}")
    moments = list(_scored(extraction, store, wanted / np.linalg.norm(wanted), step))
    if not moments:
        raise UserError("Every video is damaged, so there is nothing to search.")
    return extraction, moments


def _pieces(items: list[Item], step: float) -> list[Item]:
    if timeless := next((item for item in items if not item.stored.index.rate), None):
        raise UserError(f"{timeless.entry.path} has no timestamps, so it has no moments. Search videos.")
    return list(in_pieces(items, step))


def _extractor(overrides: list[str], step: float) -> tuple[Extractor, VideoText]:
    """Returns the extractor and its model. Unless overridden, an image model gets frames, and a video model windows."""
    model = Extractor.of_overrides(["experiment=search", *overrides]).model
    if not isinstance(model, VideoText):
        raise UserError("clipline search needs a model that knows text. Leave model= out, and set model.name.")
    frames = model.expects.frames
    window = [f"clip.fps={frames / WINDOW_SECONDS}"] if model.sees_motion else ["clip.frames=1"]
    if any(override.startswith(("clip=", "clip.fps=", "clip.stride=")) for override in overrides):
        window = []
    extractor = Extractor.of_overrides(["experiment=search", "clip=dense", *window, *overrides], every=1)
    if not extractor.clip.is_dense:
        raise UserError("clipline search moves a window along each video. Use clip=dense.")
    extractor.use_sampler(Windows(seconds=step))
    return extractor, model


def _scored(extraction: Extraction, store: Path, wanted: np.ndarray, step: float) -> Iterator[Moment]:
    """Yields a scored moment for each stored embedding. The schedule gives its frames, so nothing is decoded."""
    schedule = extraction.schedule
    places, starts = windows(schedule.pool, step)
    frames, _ = schedule.frames(schedule.clip, schedule.items[places], starts, 0)
    for piece, piece_frames in zip(extraction.items, np.split(frames, np.flatnonzero(np.diff(places)) + 1)):
        file = store / feature_name(piece.entry)
        if file.exists():
            yield from moments_of(piece, piece_frames, np.load(file) @ wanted)


def _frames(extraction: Extraction, hit: Moment) -> str:
    index = hit.item.stored.index
    span = frames_between(hit.start, hit.end, index)
    with suppress(BadFile):
        numbers = np.unique(np.linspace(span.start, max(span.stop - 1, span.start), FRAMES).astype(np.int64))
        read = extraction.schedule.catalog.reader.read(extraction.root / hit.item.entry.path, index, numbers)
        return filmstrip([Image.fromarray(np.asarray(frame)) for frame in read.data])
    return ""
