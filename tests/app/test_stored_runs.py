"""What an earlier release stored of data that it misread, or with fewer keys."""

import json
import shutil
from pathlib import Path

from pipeline.video.prepare import Prepare
from pipeline.video.reader import Video
from tests.helpers import REPOSITORY, refusal, train

QUICK = ["epochs=1", "loader.num_workers=0", "collate.size=16", "model.width=4", "sampler.clips_per_video=2"]
ROWS = [{"path": f"{way}/00{n}.mp4", "label": way, "day": 20240131} for way in ("up", "down") for n in range(3)]


def table(videos, rows, *overrides):
    Path("t.json").write_text(json.dumps(rows))
    return ["data=list", f"data.root={videos}", "data.annotations=t.json", *overrides]


def test_a_track_of_stills_is_prepared_anew(monkeypatch):
    from pipeline.video.container import preferred_stream

    shutil.copytree(REPOSITORY / "tests/data/misread/two-video-tracks/clips", "clips")
    monkeypatch.setenv("CLIPLINE_HOME", "earlier")
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.video.container._best_stream", preferred_stream)
        patch.setattr("pipeline.video.prepare.CURRENT", {"corrected": True})
        Prepare(source="clips", destination="copy", workers=0).run()
    monkeypatch.setenv("CLIPLINE_HOME", "later")
    assert len(Video("copy/a/motion.mp4")) == 3
    assert [each.reused for each in Prepare(source="clips", destination="copy", workers=0).run()] == [False, True] * 2
    assert len(Video("copy/a/motion.mp4")) == 90


def test_an_earlier_runs_config_takes_a_key_that_came_later(videos):
    train("run", *table(videos, ROWS), *QUICK)
    config = Path("run/.hydra/config.yaml")
    config.write_text(config.read_text().replace("  group_pattern: null\n", ""))
    assert "captures nothing" in refusal("replay", "run", "data.group_pattern=(nowhere)")
    assert "There is no key" in refusal("evaluate", "run", "data.group_patterns=up")
