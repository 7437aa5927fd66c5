import shutil

import pytest
import torch
from PIL import Image

from pipeline import Video
from pipeline.runs.mapping_log import read_steps
from pipeline.video.encode import write_video
from pipeline.video.synthetic import frame_number
from tests.helpers import clipline, lines, refusal, train


def test_a_line_has_the_promised_fields(plain_run):
    logged = lines(plain_run / "mappings/train/rank0.jsonl")
    assert [(line["step"], line["epoch"], line["rank"], line["worker"]) for line in logged] == [
        (step, step // 4, 0, step % 2) for step in range(12)
    ]
    assert list(logged[0]["clips"][0]) == ["path", "label", "frames", "crop", "flip", "digest"]


def test_a_finished_run_replays(plain_run, capsys):
    clipline("replay", plain_run)
    assert capsys.readouterr().out.count("bit for bit") == 2


def test_a_step_can_be_saved_and_drawn(plain_run):
    clipline("replay", plain_run, "--step", 6, "--save", "batch.pt", "--picture", "batch.png")
    logged, saved = next(read_steps(plain_run, start=6)), torch.load("batch.pt", weights_only=True)
    assert [[frame_number(frame) for frame in clip] for clip in saved["inputs"]] == [c["frames"] for c in logged.clips]
    assert Image.open("batch.png").height > 500
    assert "no train step 12" in refusal("replay", plain_run, "--step", 12)


def test_a_swapped_video_of_the_same_length_is_named(plain_run, own_videos):
    clipline("replay", plain_run, f"data.root={own_videos}")
    name = next(read_steps(plain_run, start=1)).clips[2]["path"]
    video = Video(own_videos / name)
    write_video(own_videos / name, video.read(range(len(video)))[:, ::-1], video.times)
    assert f"({name}): digest" in refusal("replay", plain_run, f"data.root={own_videos}")


def test_a_missing_video_is_named(plain_run, own_videos):
    (own_videos / "up/001.mp4").unlink()
    assert "up/001.mp4 is missing" in refusal("replay", plain_run, f"data.root={own_videos}")


@pytest.mark.parametrize(
    ("change", "found"),
    [("collate.scale=[0.1,0.2]", "step 0, clip 0"), ("collate.size=8", "digest"), ("epochs=2", "step 8: only")],
)
def test_diff_names_the_first_difference(plain_run, small, change, found):
    assert found in refusal("diff", plain_run, train("other", *small, change))


def test_a_later_format_is_refused_plainly(plain_run, tmp_path):
    log = shutil.copytree(plain_run, tmp_path / "run") / "mappings/train/rank0.jsonl"
    log.write_text(log.read_text().replace('"format":1', '"format":99'))
    assert "Upgrade Clipline" in refusal("replay", "run")


def test_a_runs_config_cannot_call_a_function(plain_run, tmp_path):
    config = shutil.copytree(plain_run, tmp_path / "run") / ".hydra/config.yaml"
    config.write_text(config.read_text().replace("transforms: []", "transforms: [{_target_: os.mkdir, path: called}]"))
    assert "os.mkdir must be a subclass" in refusal("replay", "run")
    assert not (tmp_path / "called").exists()
