import base64
import re
from xml.etree import ElementTree

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.reporting import charts, coverage
from pipeline.reporting.progress import Progress
from pipeline.reporting.summary import describe_summary
from pipeline.runs.mapping_log import read_steps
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


@pytest.mark.slow
def test_a_loop_that_waits_is_given_levers():
    page = (train("run", "epochs=1", "model=none", "loader.num_workers=0", report=True) / "report.html").read_text()
    assert "<li>cache=shared" in page


def test_timelines_show_what_the_log_holds_and_stop_at_a_bound(plain_run, monkeypatch):
    timelines, steps = coverage.read_coverage(plain_run)
    clips = [clip for step in read_steps(plain_run) for clip in step.clips]
    assert (len(timelines), steps) == (8, 12)
    for each in timelines:
        assert each.seen == {frame for clip in clips if clip["path"] == each.path for frame in clip["frames"]}
    monkeypatch.setattr(coverage, "MOST_CLIPS", 10)
    assert coverage.read_coverage(plain_run)[1] == 2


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


def test_headline_scores_stand_beside_their_baselines(plain_run):
    found = summary(plain_run)
    # One validation video of each of four classes: one answer is right once, for an F1 of 0.4 in one class.
    assert (found["val_baseline_top1"], found["val_baseline_macro_f1"]) == (0.25, pytest.approx(0.1))
    assert f"val_top1 {found['val_top1']:.4g} (baseline 0.25), val_macro_f1" in describe_summary(found)
    clipline("report", plain_run)
    page = (plain_run / "report.html").read_text()
    assert re.search(r"baseline 0\.25</small></b>val_top1<", page)
    assert chart_texts(page).count("baseline") == 2
    assert "val_top5" in found
    assert "top5" not in page + describe_summary(found)


@pytest.mark.parametrize(("class_count", "top5"), [(5, ""), (6, ", val_clip_top5 1, val_top5/wild 1")])
def test_an_epochs_line_pairs_any_tasks_metrics_and_has_top5_only_for_over_five_classes(class_count, top5, caplog):
    figures = {"val_baseline_own": 0.0, "val_own": 0.5, "val_own/wild": 0.75, "val_baseline_own/wild": 0.25}
    figures |= {"val_baseline_alone": 2.0, "val_clip_top5": 1.0, "val_top5/wild": 1.0}
    with caplog.at_level("INFO", "pipeline"), Progress(0, 1, shown=False, class_count=class_count) as progress:
        progress.show({"split": "val", "epoch": 0, "seconds": 1.0, "val_clips": 8, **figures})
    pairs = "val_own 0.5 (baseline 0), val_own/wild 0.75 (baseline 0.25), val_baseline_alone 2"
    assert caplog.messages == [f"Epoch 0: 8 validation clips, {pairs}{top5}"]


def ticks_in_view(figure, axis):
    figure.draw_without_rendering()
    low, high = axis.get_view_interval()
    return [label.get_text() for at, label in zip(axis.get_ticklocs(), axis.get_ticklabels()) if low <= at <= high]


@pytest.mark.parametrize("steps", [[1], [4], [1, 2, 3], [500_000, 2_000_000]])
def test_step_ticks_are_whole_numbers(steps):
    figure = charts.curves("loss", {"loss": [(step, 1.0) for step in steps]})
    ticks = [int(text.replace(",", "")) for text in ticks_in_view(figure, figure.axes[0].xaxis)]
    assert len(set(ticks)) == len(ticks) > 1


@pytest.mark.parametrize("epochs", [1, 3])
def test_the_mappings_legend_has_the_runs_epochs_and_no_other(plain_run, epochs):
    timelines, _ = coverage.read_coverage(plain_run)
    for timeline in timelines:
        for epoch in range(epochs, 3):
            del timeline.clips[epoch]
    figure = charts.mapping(timelines)
    assert ticks_in_view(figure, figure.axes[1].yaxis) == [str(epoch) for epoch in range(epochs)]


def test_a_folder_without_a_run_is_named(tmp_path, plain_run):
    assert "neither a run nor a sweep" in refusal("report", tmp_path)
    clipline("report", plain_run)
    assert (plain_run / "report.html").exists()


def test_tensorboard_gets_the_losses(small):
    run = train("run", *small, "tensorboard=true", "epochs=1")
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/loss")
    assert [(event.step, round(event.value, 4)) for event in events] == [(step, round(x, 4)) for step, x in losses(run)]
