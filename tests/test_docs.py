import importlib
import re
import shlex
import shutil
import wave

import numpy as np
import pytest
import yaml

from pipeline.app.config import CONF
from tests.helpers import REPOSITORY, clipline, losses, train

FORKING = (REPOSITORY / "docs/forking.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in FORKING.split("\n## ")[1:])


def blocks(section):
    return re.findall(r"```\w+\n(.*?)```", SECTIONS[section], re.DOTALL)


@pytest.mark.parametrize("recipe", ["A model", "A sampler", "A collate function", "A reader", "A task"])
def test_a_forking_recipe_runs_as_printed(recipe, tmp_path, monkeypatch):
    python, config, command = blocks(recipe)
    paths = [tmp_path / text.partition("\n")[0].removeprefix("# ") for text in (python, config)]
    monkeypatch.setattr("pipeline.app.launch.CONF", shutil.copytree(CONF, tmp_path / "conf"))
    for path, text in zip(paths, (python, config)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    package = importlib.import_module(f"pipeline.{paths[0].parent.name}")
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


@pytest.mark.parametrize("code", blocks("Your own loop"), ids=["with Hydra", "without"])
def test_the_python_examples_run_as_printed(code, videos, capsys):
    shutil.copytree(videos, "clips")
    exec(code, {})
    assert "torch.Size([" in capsys.readouterr().out


def test_the_config_reference_names_every_choice_and_key():
    words = set(re.findall(r"`(\w+)`", (REPOSITORY / "docs/config.md").read_text()))
    choices = [path for path in CONF.glob("*/*.yaml") if path.parent.name != "shared"]
    keys = {key for path in [CONF / "train.yaml", *CONF.glob("*/*.yaml")] for key in yaml.safe_load(path.read_text())}
    groups = {path.name for path in CONF.iterdir()}
    assert {*keys, *(path.stem for path in choices)} - words - groups == {"defaults", "_target_"}


def test_links_between_pages_lead_somewhere():
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./]+)#?([\w-]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
