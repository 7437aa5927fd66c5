from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.server import serve
from pipeline.catalog.sources.pictures import FrameFolders
from pipeline.errors import BadFile, UserError
from pipeline.images.frames import FrameReader, _name, _numeric_order, _packed
from pipeline.loading.cache.base import Cache
from pipeline.loading.loader.sampler_driven import SamplerDriven
from pipeline.records import FileIndex
from pipeline.video import Video
from tests.helpers import clipline, train
from tests.storage.places import builder_of, described, files_of, one_pass, pack


def write(folder, name="img_{:05}.png", numbers=range(1, 13), size=(21, 16)):
    """Each frame's grey level is ten times its number."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.new("RGB", size, (10 * number,) * 3).save(Path(folder, name.format(number)))
    return Path(folder)


def shown(folder, **options):
    reader = FrameReader(**options)
    index = reader.index(folder)
    return [round(frame.mean() / 10) for frame in reader.read(folder, index, np.arange(index.length)).data]


@pytest.fixture
def root(tmp_path):
    for number in range(6):
        write(tmp_path / f"frames/{'ab'[number % 2]}/{number}", numbers=range(number, number + 12))
    return tmp_path / "frames"


@pytest.mark.parametrize("name", ["{}.png", "img_{:05}.jpg", "v2 ({}).JPG", "x_{:02}.webp"])
@pytest.mark.parametrize("numbers", [range(12), range(1, 12), [2, 9, 10, 20]])
def test_frames_come_in_numeric_order(name, numbers):
    folder = write("v", name, numbers)
    write(folder, "cover.png", [1])
    assert shown(folder) == list(numbers)


@given(st.sets(st.integers(0, 12), min_size=1), st.integers(0, 3), st.sampled_from(["", "a1_", "{"]))
def test_names_survive_being_stored_as_a_rule(numbers, digits, before):
    names = [f"{before}{number:0{digits}}.jpg" for number in sorted(numbers)]
    assert sorted(set(names), key=_numeric_order) == names
    assert [_name(FileIndex(len(names), _packed(names)), frame) for frame in range(len(names))] == names


def test_flow_is_left_alone_and_any_other_series_needs_a_pattern():
    for name in ("img_{:05}.png", "x_{:05}.png", "flow_y_{:05}.png"):
        folder = write("v", name, [1, 2] if "img" in name else [7])
    assert shown(folder) == [1, 2]
    write(folder, "mask_{}.png", [3])
    with pytest.raises(BadFile, match=r"data\.pattern"):
        shown(folder)
    assert [shown(folder, pattern=each) for each in ("IMG_*", "img_{:05}.png", "x_%05d.png")] == [[1, 2], [1, 2], [7]]


def test_mmaction2_and_jester_lists_work_as_published(root):
    Path("mmaction.txt").write_text("a/0 12 1\nb/1 12 0\n")
    Path("jester.csv").write_text("0;Swiping Left\n1;Doing other things\n")
    for name, labels in [("mmaction.txt", ["1", "0"]), ("jester.csv", ["Swiping Left", "Doing other things"])]:
        found = described(FrameFolders(root=root, annotations=name, val_fraction=0))
        assert found == {"a/0": ("train", labels[0]), "b/1": ("train", labels[1])}


def test_a_root_without_frame_folders_is_explained(root):
    for source in (FrameFolders(root=root / "a/0"), FrameFolders(root=root, pattern="frame_*")):
        with pytest.raises(UserError, match="no folder in"):
            source.load()


def test_the_frame_rate_places_a_segment(root):
    Path("list.csv").write_text("path,label,start,end\na/0,x,0.5,1\n")
    catalog = FrameFolders(root=root, annotations="list.csv", fps=10).load(["all"])["all"]
    assert (catalog.firsts.tolist(), catalog.lengths.tolist()) == ([5], [5])


def test_the_storage_and_the_cache_change_nothing(root, tmp_path):
    expected = one_pass(builder_of(FrameFolders(root=root)))
    assert {clip["path"] for clip in expected} == {"a/0", "b/1", "a/2", "b/3", "a/4", "b/5"}
    archive = pack(tmp_path / "x.zip", files_of(root, "frames/"))
    assert one_pass(builder_of(FrameFolders(root=archive), cache=Cache())) == expected
    with serve(root) as server:
        builder = builder_of(FrameFolders(root=server.url, index_workers=2))
        server.requests.value = 0
        with SamplerDriven().open(builder, range(2)) as batches:
            assert [clip for batch in batches for clip in batch.receipt.clips] == expected
        assert server.requests.value == 6 * 4  # only the frames of each clip


@pytest.mark.parametrize("change", ["add", "remove", "rewrite"])
def test_a_change_stops_a_run_and_is_indexed_by_the_next(root, change):
    builder = builder_of(FrameFolders(root=root))
    if change == "remove":
        (root / "a/0/img_00005.png").unlink()
    else:
        write(root / "a/0", numbers=[12 if change == "add" else 5], size=(60, 40))
    with pytest.raises(UserError, match="has changed or gone"):
        builder.read(0, np.arange(12))
    length = {"add": 13, "remove": 11, "rewrite": 12}[change]
    again = builder_of(FrameFolders(root=root))
    assert again.catalog.lengths[0] == length
    assert np.shape(again.read(0, np.arange(length)).data) == (length, 16, 21, 3)


def test_predict_and_prepare_take_frame_folders(root, capsys):
    run = train("run", "data=frames", f"data.root={root}", "epochs=1", "collate.size=16", "loader.num_workers=0")
    capsys.readouterr()
    clipline("predict", run, root / "a", root / "b/1")
    found = [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()]
    assert found == [str(root / name) for name in ("a/0", "a/2", "a/4", "b/1")]

    clipline("prepare", root, "copy", "--workers=0")
    video = Video("copy/b/3.mp4")
    assert [round(frame.mean() / 10) for frame in video.read(range(len(video)))] == list(range(3, 15))
    assert video.fps == pytest.approx(30)
