import shutil
from pathlib import Path

import hydra
import netCDF4
import numpy as np
import pytest

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.app.project import CONF
from tests import hydra_memory
from tests.helpers import clipline, losses, refusal, summary, train

CHOICES = sorted(f"{path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml") if path.parent.name != "shared")
PUBLIC = {
    "ucf101": {
        "classInd.txt": "1 up\n2 down",
        "trainlist01.txt": "up/000.mp4 1\ndown/000.mp4 2",
        "testlist01.txt": "up/001.mp4",
    },
    "hmdb51": {"up_test_split1.txt": "000.mp4 1\n001.mp4 2", "down_test_split1.txt": "000.mp4 1"},
    "kinetics": {"train.csv": "label,youtube_id,time_start,time_end\nup,up/000,0,10\ndown,down/000,0,10"},
}


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.slow
def test_every_yaml_composes_into_a_job(choice):
    overrides = [choice, "data.root=anywhere", "data.annotations=anything"]
    Job.of(resolved(pipeline.compose(*overrides, *small_model(choice))))


def small_model(choice):
    """For the choices that would ask the hub."""
    kinds = {"huggingface": "dinov2", "video_text": "siglip", "zero_shot": "siglip", "search": "siglip"}
    group, _, name = choice.partition("=")
    if group not in ("model", "experiment") or name not in (*kinds, "chat"):
        return []
    from tests import pretrained

    return pretrained.save(getattr(pretrained, kinds.get(name, "smolvlm")), Path.cwd() / "model")[0][1:]


@pytest.mark.parametrize("overrides", ["seed=1", "experiment=finetune fields=[second] clip=whole ++clip.stride=3"])
def test_what_the_suite_remembers_of_conf_is_what_hydra_composes(overrides, monkeypatch):
    pipeline.compose(*overrides.split(), "epochs=99").loader.num_workers = 99
    remembered = pipeline.compose(*overrides.split())
    monkeypatch.setattr(hydra_memory, "remembered", lambda repository, key, make: make())
    monkeypatch.setattr(hydra_memory.config_loader_impl, "create_defaults_list", hydra_memory.create_defaults_list)
    assert remembered == pipeline.compose(*overrides.split())


def test_the_suite_has_no_home_or_cache_of_the_users():
    from huggingface_hub.constants import HF_HUB_CACHE
    from torch.hub import get_dir

    assert Path.home().name.startswith("clipline-tests-")
    assert Path(HF_HUB_CACHE).is_relative_to(Path.home())
    assert Path(get_dir()).is_relative_to(Path.home())


def test_the_slurm_launcher_composes(capsys):
    clipline("train", "hydra/launcher=slurm", "--cfg", "hydra")
    assert "SlurmLauncher" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", [path.stem for path in sorted(CONF.glob("experiment/*.yaml"))])
def test_every_experiment_runs_a_step(name, videos, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.runs.checkpoints.save_checkpoint", lambda *arguments: None)  # hundreds of MB
    options = ["epochs=1", "steps_per_epoch=1", "val_steps_per_epoch=1", "batch_size=2", "loader.num_workers=0"]
    if name in (*PUBLIC, "finetune"):
        options += [f"data.root={videos}", "model.pretrained=false", "collate.size=32"]
    options += small_model(f"experiment={name}")
    if name in ("motion", "zero_shot", "search"):
        options.append(f"data.root={videos}")
    for file, text in PUBLIC.get(name, {}).items():
        (tmp_path / file).write_text(text)
        options.append("data.annotations=.")
    assert len(losses(train("run", f"experiment={name}", *options))) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("epoch=3", "Did you mean epochs?"),
        ("loader.num_worker=3", "Did you mean loader.num_workers?"),
        ("num_workers=3", "Did you mean loader.num_workers?"),
        ("clip=variable clip.frames=3", "There is no key clip.frames"),
        ("+clip.frame=3", "There is no key clip.frame"),
        ("+colour=red", "There is no key colour"),
        ("loader=fast", "Choose from: persistent_shared"),
        ("epochs", "expected key=value"),
        ("epochs=many", "epochs=many: input should be a valid integer"),
        ("seed=1,2", "add -m"),
        ("batch_size=0", "batch_size=0: input should be greater than 0"),
        ("loader.num_workers=-1", "loader.num_workers=-1"),
        ("data.val_fraction=1.5", "data.val_fraction=1.5"),
        ("clip=variable clip.min_frames=20", "min_frames (20) must not be above"),
        ("clip.fps=5 clip.stride=2", "Set clip.fps=null"),
        ("data=folder", "data.root is not set"),
        ("data=folder data.root=nowhere", "nowhere is not a folder"),
        ("data=folder data.root=.", "has no files"),
        ("data=list data.root=. data.annotations=no.csv", "no.csv does not exist"),
        ("data=descriptors", "collate=stack"),
        ("data=descriptors collate=stack", "model=mlp"),
        ("model._target_=pipeline.Nothing", "cannot be imported"),
        ("batch_size=999 drop_last=true", "Lower batch_size"),
        ("data.fold=5", "0 to 4"),
        ("data.fold=1 data.val_fraction=0", "0 to 4"),
        ("resume=nowhere", "not a run's folder"),
        (f"seed={2**64}", "seed=18446744073709551616: input should be less than"),
        ("loader.timeout=1e10", "loader.timeout=10000000000.0: input should be less than"),
        ("collate.size=8192 batch_size=300", "Lower batch_size"),
        ("collate.size=8192 clip.frames=64", "over the limit of 2"),
        ("device=cuda", "needs GPU 0"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(overrides, message, tmp_path, capsys):
    found = refusal("train", *overrides.split())
    assert message in found
    assert len((capsys.readouterr().err + found).splitlines()) <= 2
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.parametrize("name", ["2024_01", "my clips (é) [a=b], it's", "~/clips"])
def test_a_path_needs_no_inner_quotes(name, videos, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(videos / "up", name.removeprefix("~/"))
    clipline("train", "-m", "data=folder", f"data.root={name}", "model=none", "epochs=0", "hydra.sweep.dir=sweep")
    assert [summary(job)["train_items"] for job in tmp_path.glob("sweep/[0-9]")] == [2]


def test_a_flat_folder_needs_model_none(videos):
    assert "model=none" in refusal("train", "data=folder", f"data.root={videos}/up")


def test_a_root_one_level_too_high_is_noticed(own_videos):
    assert 'The only class is "videos"' in refusal("train", "data=folder", "data.root=.")


def test_single_rows_are_not_passed_off_as_longer_clips(tmp_path, capsys):
    for number in range(6):
        (tmp_path / f"rows/{number % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"rows/{number % 2}/{number}.npy", np.ones(3))
    options = ["experiment=descriptors", "data.root=rows", "clip.frames=4", "epochs=0"]
    assert "shorter than the clip" in refusal("train", *options, "clip.short=error")
    assert "a clip has 1 and not 4" in (train("run", *options) / "run.json").read_text()
    assert "a clip has 1 and not 4" in capsys.readouterr().err


def test_check_gives_the_memory_of_the_batches_and_refuses_too_much(small, capsys, monkeypatch):
    options = [*small, "collate.size=1000", "clip.frames=10", "loader.num_workers=2", "cache=none"]
    clipline("check", *options)
    assert "A batch takes 150.0 MB, and all that are held at once take up to 2.2 GB" in capsys.readouterr().out
    monkeypatch.setattr("pipeline.common.machine.memory_limit", lambda: 2 * 10**9)
    assert "but there is 2.0 GB" in refusal("check", *options)


def test_composing_works_inside_another_hydra_app(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert pipeline.compose("epochs=2").epochs == 2
        assert hydra.compose("theirs").answer == 42


def test_the_netcdf_rows_of_a_whole_globe_are_refused_before_any_is_read(tmp_path, monkeypatch):
    for name in "ab":
        with netCDF4.Dataset(tmp_path / f"{name}.nc", "w") as file:
            for dimension, size in {"time": 300, "lat": 721, "lon": 1440}.items():
                file.createDimension(dimension, size)
            file.createVariable("t", "f4", ("time", "lat", "lon"), chunksizes=(1, 721, 1440))
    monkeypatch.setattr("pipeline.common.machine.memory_limit", lambda: 2 * 10**9)
    for command in ("check", "train"):
        message = refusal(command, "experiment=netcdf", "data.root=.", "data.variable=t", "model=none")
        assert "A batch takes 1.1 GB" in message


def test_another_choice_leaves_out_an_experiments_keys_but_not_typed_ones(videos, capsys):
    options = ["experiment=motion", f"data.root={videos}", "clip=segments", "sampler=stream", "collate.size=16"]
    run = train("run", *options, "epochs=1", "steps_per_epoch=1", "val_steps_per_epoch=1")
    assert "the experiment's clip.stride is left out" in capsys.readouterr().err
    assert "stride" not in (run / ".hydra/config.yaml").read_text().partition("\nclip:")[2].partition("\ncollate:")[0]
    assert "label_smoothing" not in pipeline.compose("experiment=finetune", "task=multilabel").task
    assert "no key clip.stride" in refusal("check", *options, "clip.stride=3")


def test_check_says_when_training_would_stop(videos, capsys):
    clipline("check", "data=folder", f"data.root={videos}/up")
    assert "Training would stop. These items have no labels" in capsys.readouterr().err


def test_a_key_that_had_to_be_added_can_still_be_once_the_yaml_has_it():
    assert pipeline.compose("fields=[second]", "+fields.second.random=false").fields.second.random is False


def test_a_nested_key_that_was_typed_is_kept():
    assert pipeline.compose("model=tiny", "+model.own.x=1").model.own.x == 1


def test_a_choice_from_another_folder_drops_the_experiments_keys(small, tmp_path):
    for name in ("experiment", "sampler"):
        (tmp_path / "extra" / name).mkdir(parents=True)
    (tmp_path / "extra/experiment/two.yaml").write_text("# @package _global_\nsampler: {clips_per_video: 2}")
    shutil.copy(CONF / "sampler/all_windows.yaml", "extra/sampler/mine.yaml")
    options = [*small[:2], "experiment=two", "sampler=mine", "epochs=0", "loader.num_workers=0", "hydra.run.dir=run"]
    clipline("train", *options, "--config-dir", "extra")
    assert "clips_per_video:" not in (tmp_path / "run/.hydra/config.yaml").read_text().replace(
        "val_clips_per_video", ""
    )
