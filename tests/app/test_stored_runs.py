"""A run that an earlier release made of misread data still opens, and its replay and resume name the correction."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pipeline.common.corrections import OF_FIRST_RELEASE
from pipeline.video.prepare import Prepare
from pipeline.video.reader import Video
from tests.helpers import REPOSITORY, clipline, refusal, train

QUICK = ["epochs=1", "loader.num_workers=0", "collate.size=16", "model.width=4", "sampler.clips_per_video=2"]
ROWS = [{"path": f"{way}/00{n}.mp4", "label": way, "day": 20240131} for way in ("up", "down") for n in range(3)]


def earlier_run(*overrides, **as_it_was):
    """Trains with these names patched to what release 0.2 did, and leaves the record as that release did."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in as_it_was.items():
            patch.setattr("pipeline." + name.replace("__", "."), value)
        run = train("run", *overrides, *QUICK)
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"corrections": list(OF_FIRST_RELEASE)}))
    return ["train", *overrides, *QUICK, "epochs=2", "resume=auto", "hydra.run.dir=run"]


def table(videos, rows, *overrides):
    Path("t.json").write_text(json.dumps(rows))
    return ["data=list", f"data.root={videos}", "data.annotations=t.json", *overrides]


@pytest.mark.slow
def test_rounded_kept_numbers_are_named_and_the_run_goes_on(videos, capsys):
    resume = earlier_run(
        *table(videos, ROWS, "data.keep=[day]"), catalog__sources__base__needs_float64=lambda values: False
    )
    assert re.search('field "day".*correction.*used to be rounded', refusal("replay", "run"), re.DOTALL)
    clipline("evaluate", "run")
    clipline(*resume)
    assert "used to be rounded" in capsys.readouterr().err
    assert re.search("If an earlier release began this run.*rounded", refusal("replay", "run"))


@pytest.mark.slow
def test_dropped_rows_are_named_and_only_for_an_earlier_run(videos):
    rows = [{"note": "# 1" if number == 1 else "", **row} for number, row in enumerate(ROWS)]
    resume = earlier_run(*table(videos, rows[:1] + rows[2:]))
    overrides = table(videos, rows)
    for command in (["replay", "run"], resume):
        assert re.search("up/001.mp4 is new.*correction.*used to be dropped", refusal(*command), re.DOTALL)
    clipline("evaluate", "run")
    train("now", *overrides, *QUICK)
    table(videos, rows[1:])
    assert "correction" not in refusal("replay", "now")


def test_ignored_metadata_is_named_though_the_classes_are_others_now():
    shutil.copytree(REPOSITORY / "tests/data/misread/hf-nested-metadata/clips", "clips")
    ignored = {"catalog__sources__stages__listing__metadata_files": lambda root: []}
    resume = earlier_run("data=folder", "data.root=clips", **ignored)
    for command in (["replay", "run"], resume):
        assert "deeper folders used to be ignored" in refusal(*command)
    assert "deeper folders used to be ignored" in refusal("evaluate", "run")
    clipline("predict", "run", "clips/train/day1/0.mp4")


def test_a_table_that_is_refused_now_still_replays_and_its_resume_says_why(videos):
    rows = [row | {"label": [7 + number % 2, 1, 30 + number]} for number, row in enumerate(ROWS)]
    resume = earlier_run(*table(videos, rows, "task=multilabel"), catalog__labels__refuse_records=lambda *given: None)
    clipline("replay", "run")
    assert re.search("frame numbers.*refused, by a correction", refusal(*resume), re.DOTALL)


def test_a_track_of_stills_is_named_and_prepared_anew(monkeypatch):
    from pipeline.video.container import preferred_stream

    shutil.copytree(REPOSITORY / "tests/data/misread/two-video-tracks/clips", "clips")
    monkeypatch.setenv("CLIPLINE_HOME", "earlier")
    resume = earlier_run("data=folder", "data.root=clips", video__container___best_stream=preferred_stream)
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.video.container._best_stream", preferred_stream)
        patch.setattr("pipeline.video.prepare.CURRENT", {"corrected": True})
        Prepare(source="clips", destination="copy", workers=0).run()
    monkeypatch.setenv("CLIPLINE_HOME", "later")
    for command in (["replay", "run"], resume):
        assert "a track of a few stills" in refusal(*command)
    assert len(Video("copy/a/motion.mp4")) == 3
    assert [each.reused for each in Prepare(source="clips", destination="copy", workers=0).run()] == [False, True] * 2
    assert len(Video("copy/a/motion.mp4")) == 90


@pytest.mark.slow
def test_mixup_within_an_item_is_named_once(videos, capsys):
    resume = earlier_run(*table(videos, ROWS, "task.mixup_alpha=1", "sampler.clips_together=2"))
    clipline(*resume)
    assert "mixup used to pair" in capsys.readouterr().err
    clipline(*resume, "epochs=3")
    assert "mixup" not in capsys.readouterr().err


def test_an_earlier_runs_config_takes_a_key_that_came_later(videos):
    earlier_run(*table(videos, ROWS))
    config = Path("run/.hydra/config.yaml")
    config.write_text(config.read_text().replace("  group_pattern: null\n", ""))
    assert "captures nothing" in refusal("replay", "run", "data.group_pattern=(nowhere)")
    assert "There is no key" in refusal("evaluate", "run", "data.group_patterns=up")
