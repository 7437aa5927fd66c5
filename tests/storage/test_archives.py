import io
import json
import random
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from pipeline.catalog.archived import label_of
from pipeline.catalog.labels import ManyClasses, Number
from pipeline.catalog.sources.base import Source
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.pictures import Images
from pipeline.errors import BadFile, UserError
from pipeline.records import Reader
from tests.storage.places import described, files_of, pack

Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "PNG")
PNG = buffer.getvalue()


def lay(archives):
    for name, members in archives.items():
        pack(Path("data", name), members if isinstance(members, dict) else dict.fromkeys(members.split(), PNG))
    return Path("data").absolute()


@pytest.mark.parametrize(
    ("archives", "expected"),
    [
        ({"x.zip": "x/y/a/1.png x/y/b/1.png __MACOSX/x/y/a/._1.png"}, "a/1.png:train:a b/1.png:train:b"),
        ({"x.tar": "a/1.png a/2.png"}, "a/1.png:train:a a/2.png:train:a"),
        ({"x.tar": "x/train/a/1.png x/test/a/2.png"}, "train/a/1.png:train:a test/a/2.png:test:a"),
        ({"a/0.tar": "1.png", "b/0.tar": "1.png"}, "a/1.png:train:a b/1.png:train:b"),
        ({"a.tar": "1.png", "b.tar": "1.png"}, "a/1.png:train:a b/1.png:train:b"),
        ({"0.tar": "a/1.png", "1.tar": "a/1.png b/1.png"}, "a/0/1.png:train:a a/1/1.png:train:a b/1/1.png:train:b"),
        ({"x-train-0.tar": "a/1.png", "x-test-0.tar": "a/1.png"}, "train/a/1.png:train:a test/a/1.png:test:a"),
        ({"train.zip": "train/a/1.png", "test.zip": "test/a/1.png"}, "train/a/1.png:train:a test/a/1.png:test:a"),
        ({"x.tar": "../../a/1.png /b/1.png"}, "a/1.png:train:a b/1.png:train:b"),
        ({"x.zip": "é\\1.png b\\1.png"}, "é/1.png:train:é b/1.png:train:b"),
    ],
)
def test_members_make_the_folder_that_a_person_would(archives, expected, tmp_path):
    found = described(Images(root=lay(archives), val_fraction=0, allow_leaks=True))
    assert {":".join([path, *about]) for path, about in found.items()} == set(expected.split())
    assert not [*tmp_path.glob("**/[ab]/1.png"), *tmp_path.parent.glob("[ab]/1.png")]


def test_a_list_names_members_with_or_without_the_folder_around_them():
    Path("list.csv").write_text("path,label\nx/a/1.png,cat\nb/1.png,dog\n")
    source = Images(root=lay({"x.tar": "x/a/1.png x/b/1.png"}), annotations="list.csv", val_fraction=0)
    assert sorted(label for _, label in described(source).values()) == ["cat", "dog"]


def test_loose_files_win_over_an_archive_beside_them(own_videos):
    before = described(Videos(root=own_videos))
    pack(own_videos / "backup.tar", files_of(own_videos, "old/"))
    assert described(Videos(root=own_videos)) == before


def test_webdataset_samples_take_their_labels_from_cls_or_json():
    shards = {
        "x-train-0.tar": {"n/0.png": PNG, "n/0.cls": b"10\n", "n/1.left.png": PNG, "n/1.cls": b"2"},
        "x-train-1.tar": {"n/2.json": b'{"Label": 7}', "n/2.png": PNG},
        "x-val-0.tar": {"n/0.png": PNG, "n/0.json": b'{"label": 9}', "n/0.cls": b"2"},
    }
    assert described(source := Images(root=lay(shards), allow_leaks=True)) == {
        "train/n/0.png": ("train", "10"),
        "train/n/1.left.png": ("train", "2"),
        "train/n/2.png": ("train", "7"),
        "val/n/0.png": ("val", "2"),
    }
    assert source.load()["train"].labels.tolist() == [10, 2, 7]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ("c.v1.01.png c.v1.01.cls=a c.v1.02.png c.v1.02.json=b", "c.v1.01.png=a c.v1.02.png=b"),
        ("x.1.left.png x.1.cls=a x.2.left.png x.2.cls=b x.png x.cls=c", "x.1.left.png=a x.2.left.png=b x.png=c"),
        ("x.png x.label.cls=a y.png y.meta.json=b z.png z.png.json=c", "x.png=a y.png=b z.png=c"),
        ("x.1.left.png x.1.meta.json=a x.2.left.png x.2.meta.json=b", "x.1.left.png=a x.2.left.png=b"),
        ("x.png x.meta.json=a x.label.cls=b y.png y.old.cls=a y.json=c", "x.png=b y.png=c"),
        ("x.png x.meta.json=a x.1.png x.1.meta.json=b", "x.png=a x.1.png=b"),
        ("x.1.png x.2.png x.2.cls=a y.1.png y.3.cls=b", "x.1.png= x.2.png=a y.1.png="),
        ("c.a.png c.a.cls=a c.b.cls=b c.c.png", "c.a.png=a c.c.png="),
        ("x.png x.cls=a x.b.png x.b.cls=", "x.png=a x.b.png="),
        ("v1.0/x.png v1.0/x.meta.json=a v1.cls=b v1.0/y.png", "v1.0/x.png=a v1.0/y.png="),
        ("v.1/0.png v.1.cls=a v.2/0.png v.2.meta.json=b", "v.1=a v.2=b"),  # folders of frames
    ],
)
def test_a_samples_name_may_have_dots(members, expected):
    files = {}
    for name, _, label in (member.partition("=") for member in members.split()):
        files[name] = {".png": PNG, ".cls": label.encode(), ".json": b'{"label": "%b"}' % label.encode()}[
            Path(name).suffix
        ]
    store = Images(root=lay({"0.tar": files})).folder().store
    labels = dict(each.split("=") for each in expected.split())
    assert {path: label_of(path, store.labels) for path in labels} == labels
    assert not store.diagnose()


def test_label_files_that_disagree_are_named_and_not_used():
    store = Images(root=lay({"0.tar": {"x.png": PNG, "x.verb.cls": b"1", "x.noun.cls": b"2"}})).folder().store
    assert label_of("x.png", store.labels) == ""
    assert "x.verb and x.noun" in store.diagnose()[0].text


def test_any_key_of_a_json_member_serves_any_task():
    records = [{"kind": "cat", "tags": ["a", "b"], "score": 0.5}, {"kind": "dog", "tags": ["b"], "score": 2}]
    members = {f"{number}.json": json.dumps(record).encode() for number, record in enumerate(records)}
    root = lay({"0.tar": members | {"0.png": PNG, "1.png": PNG}})

    def loaded(**options):
        return Images(root=root, **options).load(["all"])["all"]

    assert loaded().labels.tolist() == [-1, -1]
    assert loaded(columns={"label": "kind"}).classes == ["cat", "dog"]
    assert loaded(target="score", labels=Number()).columns["targets"].tolist() == [0.5, 2]
    tagged = loaded(columns={"label": "tags"}, labels=ManyClasses())
    assert tagged.columns["labels"][tagged.lengths.cumsum() - 1].tolist() == [[1, 1], [0, 1]]
    with pytest.raises(UserError, match=r"data\.columns"):
        loaded(columns={"label": "knid"})


def test_links_reach_members_and_nothing_else(tmp_path):
    (tmp_path / "outside.png").write_bytes(PNG)
    with tarfile.open(pack(tmp_path / "x.tar", {"a/1.png": PNG}), "a") as tar:
        for name, kind, target in [
            ("b/hard.png", tarfile.LNKTYPE, "a/1.png"),
            ("b/soft.png", tarfile.SYMTYPE, "../a/1.png"),
            ("b/out.png", tarfile.SYMTYPE, f"{tmp_path}/outside.png"),
        ]:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            tar.addfile(info)
    splits = Images(root=tmp_path / "x.tar", max_bad_fraction=1).load(["all"])
    assert len(splits["all"]) == 3 and [entry.path for entry, _ in splits.excluded] == ["b/out.png"]


def test_an_archive_is_gone_through_once(monkeypatch):
    source = Images(root=lay({"x.tar": "a/1.png b/1.png"}))
    before = described(source)
    monkeypatch.delattr(tarfile, "open")
    assert described(source) == before


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("x.tar.gz", bytes, "compressed tar.*gunzip"),
        ("x.tar", lambda whole: whole[:1024], "cut short"),
        ("x.tar", lambda whole: whole[:1550], "cut short"),
        ("x.tar", lambda whole: whole[:1024] + b"?" + whole[1025:], "damaged"),
        ("x.tar", lambda whole: b"", "empty"),
        ("x.zip", lambda whole: whole[:-30], "cut short"),
    ],
)
def test_an_archive_that_cannot_be_read_whole_is_refused(name, spoil, message):
    archive = lay({name: "a/1.png b/1.png"}) / name
    archive.write_bytes(spoil(archive.read_bytes()))
    for root in (archive, archive.parent):
        with pytest.raises(UserError, match=message):
            Images(root=root).load()


def many_files(size):
    return {f"{'ab'[number % 2]}/{number}.png": PNG.ljust(size, b"x") for number in range(300)}


def zero(archive, start, stop):
    with open(archive, "r+b") as file:
        file.seek(start)
        file.write(bytes(min(stop, archive.stat().st_size) - start))


@pytest.mark.parametrize(
    ("size", "start", "stop"),
    [(512, 140 * 1024, 10**9), (20_000, 2_860_000, 10**9), (20_000, 2_860_000, 5_000_000), (512, 0, 10**9)],
    ids=["from a header on", "from within a file on", "the middle", "all"],
)
def test_a_tar_with_zeros_in_place_of_files_is_refused(size, start, stop, tmp_path):
    zero(archive := pack(tmp_path / "x.tar", many_files(size)), start, stop)
    with pytest.raises(UserError, match=r"x\.tar is damaged or cut short.*download it again"):
        Images(root=archive).folder()


@pytest.mark.parametrize("factor", [1, 20, 126, 1000, 2048, 8192])
def test_a_tar_of_large_records_opens_and_its_zeros_are_mentioned(factor, own_videos, tmp_path):
    subprocess.run(["tar", "-b", str(factor), "-cf", archive := tmp_path / "x.tar", "-C", own_videos, "."], check=True)
    store = Videos(root=archive).folder().store
    assert store.keys("") == list(files_of(own_videos))
    zeros = len(whole := archive.read_bytes()) - len(whole.rstrip(b"\0"))
    assert ("after 12 files" in (store.padding_doubt or "")) == (zeros > 12_000)


def test_an_earlier_releases_listing_holds_only_for_a_whole_tar(tmp_path, monkeypatch):
    def listed_by_that_release(archive):
        with monkeypatch.context() as patch:
            patch.setattr("pipeline.storage.members._may_be_padding", lambda length, tar_size: True)
            (source := Images(root=archive, index_dir=tmp_path / archive.stem)).folder()
        (note,) = source.index_dir.glob("archives/*.json")
        note.write_text(json.dumps({name: json.loads(note.read_text())[name] for name in ("members", "labels")}))
        return source

    zero(broken := pack(tmp_path / "broken.tar", many_files(512)), 140 * 1024, 10**9)
    with pytest.raises(UserError, match="after 140 files"):
        listed_by_that_release(broken).folder()
    whole = listed_by_that_release(pack(tmp_path / "whole.tar", many_files(512)))
    monkeypatch.delattr(tarfile, "open")
    assert len(whole.folder().store.keys("")) == 300


@pytest.mark.parametrize("place", [29, 2_500_000], ids=["header", "middle"])
def test_a_stored_zip_member_is_held_against_its_checksum(place, tmp_path):
    content = PNG + random.Random(0).randbytes(5_000_000)
    archive = pack(tmp_path / "x.zip", {"a/1.png": content, "b/1.png": content})
    whole = bytearray(archive.read_bytes())
    whole[place] ^= 1
    archive.write_bytes(whole)
    source = Images(root=archive, max_bad_fraction=1, index_workers=0)
    excluded = source.load(["all"]).excluded
    assert [(entry.path, reason) for entry, reason in excluded] == [("a/1.png", "damaged in its archive")]
    with pytest.raises(BadFile, match="damaged in its archive"):
        (source.folder() / "a/1.png").read_bytes()
    assert (source.folder() / "b/1.png").read_bytes() == content


def test_a_damaged_or_oddly_compressed_zip_member_is_named(tmp_path):
    archive = pack(tmp_path / "x.zip", {"a/1.png": PNG, "b/1.png": PNG}, zipfile.ZIP_DEFLATED)
    archive.write_bytes((whole := archive.read_bytes())[:60] + bytes([whole[60] ^ 1]) + whole[61:])
    excluded = Images(root=archive, max_bad_fraction=1).load(["all"]).excluded
    assert [(entry.path, reason) for entry, reason in excluded] == [("a/1.png", "damaged in its archive")]
    with pytest.raises(UserError, match="zip -0"):
        Images(root=pack(archive, {"a/1.png": PNG}, zipfile.ZIP_LZMA)).load()


def test_a_reader_that_needs_a_real_path_gets_a_message():
    class Old(Reader):
        suffixes = (".png",)

    class Olds(Source):
        def reader(self):
            return Old()

    with pytest.raises(UserError, match=r"Old reads only plain files.*reads_stores"):
        Olds(root=lay({"x.tar": "a/1.png"})).load()
