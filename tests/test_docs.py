import importlib
import multiprocessing
import re
import runpy
import shlex
import shutil
import wave

import numpy as np
import pytest
import torch
import yaml

import pipeline
from pipeline.app.config import CONF
from pipeline.catalog.sources.synthetic import Synthetic
from tests.helpers import REPOSITORY, clipline, exit_code, forked, losses, plain_decode, summary, train

FORKING = (REPOSITORY / "docs/forking.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in FORKING.split("\n## ")[1:])


def blocks(section):
    return re.findall(r"```\w+\n(.*?)```", SECTIONS[section], re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [name for name in SECTIONS if name.startswith("A ")])
def test_a_forking_recipe_runs_as_printed(recipe, tmp_path, monkeypatch):
    python, config, command = blocks(recipe)
    paths = [tmp_path / text.partition("\n")[0].removeprefix("# ") for text in (python, config)]
    monkeypatch.setattr("pipeline.app.commands.train.CONF", shutil.copytree(CONF, tmp_path / "conf"))
    for path, text in zip(paths, (python, config)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    package = importlib.import_module(".".join(paths[0].parent.relative_to(tmp_path).parts))
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(paths[0].parent)])
    for number in range(8):
        (tmp_path / f"sounds/{number % 2}").mkdir(parents=True, exist_ok=True)
        with wave.open(f"sounds/{number % 2}/{number}.wav", "w") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes((1000 * np.sin(np.arange(8000) / (1 + number))).astype(np.int16).tobytes())

    run = train("run", *shlex.split(command)[2:], "epochs=1", "steps_per_epoch=2")
    assert len(losses(run)) == 2
    assert f"{package.__name__}.{paths[0].stem}." in (run / ".hydra/config.yaml").read_text()
    clipline("replay", run)
    if recipe == "A field":
        clipline("replay", run, "--step", 0, "--save", "batch.pt")
        saved = torch.load("batch.pt")
        frames = plain_decode(Synthetic().folder() / saved["clips"][0]["path"])[saved["clips"][0]["frames"]]
        top, left, height, width = saved["clips"][0]["crop"]
        found = (saved["brightest"][0].numpy() / 64 * [width, height] + [left, top]).astype(int)
        grey = frames.sum(axis=3)
        assert [each[y, x] for each, (x, y) in zip(grey, found)] == grey.max(axis=(1, 2)).tolist()
    if recipe == "A task":
        clipline("report", run)
        assert 0 <= summary(run)["val_worst_class"] <= summary(run)["val_top1"]
        assert "val_worst_class" in (run / "report.html").read_text()


def examples():
    pages = [SECTIONS["The parts alone"], *((REPOSITORY / page).read_text() for page in ("docs/loops.md", "README.md"))]
    return [code for page in pages for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL)]


@pytest.mark.parametrize("code", examples(), ids=lambda code: code.splitlines()[-1][:30])
def test_the_python_examples_run_as_printed(code, videos, capsys):
    shutil.copytree(videos, "clips")
    exec(code, {"__name__": "__mp_main__"})  # as a spawned worker does
    assert not capsys.readouterr().out
    exec(code, {"__name__": "__main__"})
    assert re.search(r"torch\.Size|'prediction'|loss", capsys.readouterr().out)


@pytest.mark.slow
def test_the_readmes_loop_runs_where_workers_are_spawned(videos, tmp_path):
    def as_on_a_mac():
        pipeline.DataLoader(pipeline.compose("data=folder", "data.root=clips"))  # indexes, without a spawned pool
        multiprocessing.set_start_method("spawn", force=True)
        with runpy.run_path(str(tmp_path / "loop.py"), run_name="__main__")["loader"] as loader:
            assert loader.step == 2 * len(loader)

    shutil.copytree(videos, "clips")
    (tmp_path / "loop.py").write_text(examples()[-1])
    assert exit_code(forked(as_on_a_mac)) == 0


@pytest.mark.slow
def test_a_script_without_the_main_guard_is_told_of_it(small, tmp_path):
    options = [*small, "loader.num_workers=1", "loader.multiprocessing_context=spawn"]
    (tmp_path / "loop.py").write_text(f"import pipeline\nlist(pipeline.DataLoader(pipeline.compose(*{options})))")
    with pytest.raises(pipeline.UserError, match="__main__"):
        runpy.run_path(str(tmp_path / "loop.py"), run_name="__main__")


def test_the_manual_names_every_choice_and_key():
    quoted = re.findall(r"`[^`\n]+`", "".join(page.read_text() for page in REPOSITORY.glob("docs/*.md")))
    words = set(re.findall(r"\w+", " ".join(quoted)))
    choices = [path for path in CONF.glob("*/*.yaml") if path.parent.name != "shared"]
    keys = {key for path in [CONF / "train.yaml", *CONF.glob("*/*.yaml")] for key in yaml.safe_load(path.read_text())}
    groups = {path.name for path in CONF.iterdir()}
    assert {*keys, *(path.stem for path in choices)} - words - groups == {"defaults"}


def test_links_between_pages_lead_somewhere():
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./]+)#?([\w-]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            assert not anchor or f"#-{anchor}\n" in (page.parent / target).read_text().lower().replace(" ", "-")
