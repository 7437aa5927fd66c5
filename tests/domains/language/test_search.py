import html
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline.catalog.items import Item
from pipeline.domains.language.moments import Moment, best_moments
from pipeline.domains.language.video_text import VideoText
from pipeline.records import Entry
from pipeline.video.encode import write_video
from pipeline.video.reader import VideoReader
from tests import pretrained
from tests.helpers import clipline, refusal

RED, GREY = (250, 10, 10), (128, 128, 128)


def write(name, times, red):
    frames = (np.full((32, 48, 3), RED if red[0] <= time < red[1] else GREY, np.uint8) for time in times)
    Path("videos").mkdir(exist_ok=True)
    write_video(Path("videos", name), frames, times)


@pytest.mark.parametrize("name", ["siglip", "xclip"])
def test_the_moment_is_found_on_the_players_clock_and_nothing_is_decoded_twice(name, tmp_path, capsys, monkeypatch):
    """Random weights know no words. So the text is given the embedding that the model itself gives a red clip."""
    (_, named), model, processor = pretrained.save(getattr(pretrained, name), tmp_path / "model")
    pixels = processor(images=[np.full((32, 48, 3), RED, np.uint8)] * 4, return_tensors="pt")
    with torch.no_grad():
        red = (model.get_video_features if name == "xclip" else model.get_image_features)(**pixels).pooler_output[:1]
    monkeypatch.setattr(VideoText, "embed_texts", lambda self, texts: red)
    write("long.mp4", np.arange(260) / 2, (61, 69))  # across two pieces
    write("un\teven.mp4", np.r_[0:4, 30:40:0.5], (33, 37))

    def search(*more):
        clipline("search", "<red>", named, "data.root=videos", "loader.num_workers=0", "--top", 3, *more)
        return [line.split("\t") for line in capsys.readouterr().out.splitlines()]

    first = search("--store", "store", "--page", "hits.html")
    found = {path: (float(start), float(end)) for path, start, end, _ in first[:2]}
    assert found["long.mp4"] == pytest.approx((61, 69), abs=1 if name == "xclip" else 0)
    assert found["un\\teven.mp4"] == pytest.approx((33, 37), abs=1 if name == "xclip" else 0)
    assert float(first[0][3]) == pytest.approx(1, abs=0.01)
    page = Path("hits.html").read_text()
    assert html.escape("<red>") in page and "<red>" not in page and page.count("data:image/jpeg") == len(first)

    Path("store/long.mp4@130-260f.npy").unlink()  # as after an interruption
    read, decoded = VideoReader.read, []
    monkeypatch.setattr(VideoReader, "read", lambda *given: decoded.extend(given[3]) or read(*given))
    assert search("--store", "store") == first and min(decoded) == 130
    decoded.clear()
    assert search("--store", "store") == first and not decoded
    options = [named, "data.root=videos", "--store", "store"]
    assert "--step was 1.0" in refusal("search", "red", *options, "--step", 2)
    assert "text comes first" in refusal("search", *options)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 9)), min_size=1, max_size=30), st.integers(1, 3))
def test_hits_are_best_first_and_never_overlap(windows, length):
    moments = [
        Moment(Item(Entry(path), None, 0, 1), at, at + length, score) for at, (path, score) in enumerate(windows)
    ]
    hits = best_moments(moments, 5)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert hits[0].score == max(score for _, score in windows)
    for one, other in combinations(hits, 2):
        assert one.item != other.item or one.end < other.start or other.end < one.start
