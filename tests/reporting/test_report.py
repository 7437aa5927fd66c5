import base64
import re
from xml.etree import ElementTree

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.mappings import read_steps
from pipeline.reporting import charts, coverage
from tests.helpers import clipline, lines, losses, refusal, summary, train


def chart_texts(page):
    pictures = map(base64.b64decode, re.findall(r"data:image/svg\+xml;base64,([^\"]+)", page))
    return [text for picture in pictures for text in ElementTree.fromstring(picture).itertext()]


def test_the_page_stands_alone_and_names_stay_text(small, own_videos):
    (own_videos / "up").rename(own_videos / "<script>")
    (own_videos / "down").rename(own_videos / "$x^$ 動")
    (own_videos / "left/<b>.mp4").touch()
    page = (train("run", *small, f"data.root={own_videos}", report=True) / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search('<script|left/<b>|https?:|src="(?!data:)', page)
    assert {"<script>", "$x^$ 動"} <= set(chart_texts(page))
    assert re.findall("<h2>(.*)</h2>", page)[:5] == [
        "Curves",
        "Mapping",
        "The last batch",
        "Confusion",
        "Where the time went",
    ]
    assert len(page) < 500_000


def test_a_loop_that_waits_is_given_levers():
    page = (train("run", "epochs=1", "model=none", "loader.num_workers=0", report=True) / "report.html").read_text()
    assert "<li>cache=shared" in page


def test_timelines_show_what_the_log_holds_and_stop_at_a_bound(plain_run, monkeypatch):
    timelines, steps = coverage.read_timelines(plain_run)
    clips = [clip for step in read_steps(plain_run) for clip in step.clips]
    assert (len(timelines), steps) == (8, 12)
    for each in timelines:
        assert each.seen == {frame for clip in clips if clip["path"] == each.path for frame in clip["frames"]}
    monkeypatch.setattr(coverage, "MOST_CLIPS", 10)
    assert coverage.read_timelines(plain_run)[1] == 2


def test_many_classes_give_a_small_matrix_of_the_most_confused():
    pairs = [*((f"c{i}", f"c{i}") for i in range(400)), ("c398", "c399")]
    names = [label.get_text() for label in charts.confusion(pairs).axes[0].get_yticklabels()]
    assert (len(names), names[-2:]) == (20, ["c398", "c399"])


def test_the_summary_adds_up_the_run(plain_run):
    found, last = summary(plain_run), lines(plain_run / "metrics.jsonl")[-1]
    counts = {"format": 1, "steps": 12, "clips": 48, "train_items": 8, "val_items": 4, "val_top1": last["val_top1"]}
    assert counts.items() <= found.items()
    assert found["classes"] == ["down", "left", "right", "up"]
    assert 0 < found["data_wait_seconds"] < found["train_seconds"]
    assert {"torch", "av"} <= found["versions"].keys()


def test_a_folder_without_a_run_is_named(tmp_path, plain_run):
    assert "neither a run nor a sweep" in refusal("report", tmp_path)
    clipline("report", plain_run)
    assert (plain_run / "report.html").exists()


def test_tensorboard_gets_the_losses(small):
    run = train("run", *small, "tensorboard=true", "epochs=1")
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/loss")
    assert [(event.step, round(event.value, 4)) for event in events] == [(step, round(x, 4)) for step, x in losses(run)]
