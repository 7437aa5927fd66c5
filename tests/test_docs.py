import multiprocessing
import os
import re
import runpy
import shlex
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import pipeline
from docs.generate import REFERENCE, pages
from pipeline.app.project import CONF
from pipeline.catalog.sources.synthetic import Synthetic
from tests.helpers import (
    REPOSITORY,
    clipline,
    exit_code,
    forked,
    lines,
    losses,
    plain_decode,
    summary,
    train,
    write_classes,
)


def sections_of(page):
    return dict(section.split("\n", 1) for section in page.split("\n## ")[1:])


EXTENDING = (REPOSITORY / "docs/extending.md").read_text()
SECTIONS = sections_of(EXTENDING)
RECIPES = [name for name, text in SECTIONS.items() if "```yaml" in text]


def blocks(text):
    """Each with its language."""
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


def file_name(block):
    return re.search(r"# (\w+/\S+)\n", block)[1]


@pytest.mark.slow
def test_the_tutorial_runs_as_printed(tmp_path, monkeypatch, capsys, projects_come_and_go):
    for language, block in blocks((REPOSITORY / "docs/tutorial.md").read_text()):
        if language != "sh":
            Path(file_name(block)).write_text(block)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "cd":
                monkeypatch.chdir(arguments[0])
            elif program == "cp":  # of a few videos, to save time
                source = arguments[1].replace("~/.cache/clipline", os.environ["CLIPLINE_HOME"])
                shutil.copytree(source, arguments[2], ignore=shutil.ignore_patterns("0[12]?.mp4", "00[5-9].mp4"))
            elif program == "python":
                epochs = 1 if arguments[1:] else 4  # only the first run's accuracy is looked at
                clipline("train", *arguments[1:], "loader.num_workers=0", "collate.size=32", f"epochs={epochs}")
            elif program == "clipline":
                clipline(*arguments)
            else:  # tests/app/test_new.py runs the project's own tests
                assert (program, arguments) == ("pytest", [])
                pipeline.check_contract(pipeline.compose("experiment=mine", "batch_size=4"), steps=2)

    generated = min(Path("outputs").glob("2*/**/summary.json")).parent
    assert summary(generated)["val_top1"] > 0.9
    assert len(re.findall(r"clips/\w+/00\d.mp4\t", capsys.readouterr().out)) == 2 * 20
    exported = torch.export.load("model.pt2").module()
    assert exported(torch.zeros(2, 8, 3, 32, 32, dtype=torch.uint8)).shape == (2, 4)
    assert pipeline.load("outputs/second").network.takes[-1] == "colour"


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.slow
def test_a_recipe_runs_as_printed(recipe, tmp_path, project):
    python, config, command = (text for _, text in blocks(SECTIONS[recipe]))
    for text in (python, config):
        project(file_name(text), text)
    for number in range(8):
        (tmp_path / f"sounds/{number % 2}").mkdir(parents=True, exist_ok=True)
        with wave.open(f"sounds/{number % 2}/{number}.wav", "w") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes((1000 * np.sin(np.arange(8000) / (1 + number))).astype(np.int16).tobytes())

    shutil.copytree(REPOSITORY / "tests/data/misread/davis-ambiguous/DAVIS", "DAVIS")
    short = ["epochs=1", "steps_per_epoch=2", "batch_size=4", "loader.num_workers=0"]
    run = train("run", *shlex.split(command)[2:], *short)
    assert len(losses(run)) == 2
    assert file_name(python).removesuffix("py").replace("/", ".") in (run / ".hydra/config.yaml").read_text()
    clipline("replay", run)
    if recipe == "A field":
        clipline("replay", run, "--step", 0, "--save", "batch.pt")
        saved = torch.load("batch.pt")
        frames = plain_decode(Synthetic().folder() / saved["clips"][0]["path"])[saved["clips"][0]["frames"]]
        top, left, height, width = saved["clips"][0]["crop"]
        found = (saved["brightest"][0].numpy() / 64 * [width, height] + [left, top]).astype(int)
        grey = frames.sum(axis=3)
        assert [each[y, x] for each, (x, y) in zip(grey, found)] == grey.max(axis=(1, 2)).tolist()
    if recipe == "A metric":
        clipline("report", run)
        rows = lines(run / "predictions.jsonl")
        hits = [row["label"] in sorted(row["scores"], key=row["scores"].get)[-2:] for row in rows]
        assert summary(run)["val_top2"] == pytest.approx(np.mean(hits))
        assert "val_top2" in (run / "report.html").read_text()


@pytest.mark.slow
def test_the_commands_of_the_page_on_studies_run(capsys, monkeypatch):
    monkeypatch.setattr("pipeline.app.train.write_report", str)
    write_classes(10)
    quick = ["experiment=descriptors", "data.root=data", "model=linear", "sampler.clips_per_video=1", "epochs=1"]
    for language, block in blocks((REPOSITORY / "docs/studies.md").read_text()):
        for _, command, *arguments in map(
            shlex.split, block.replace("\\\n", "").splitlines() if language == "sh" else ()
        ):
            fewer = [each.replace("n_trials=20", "n_trials=2").replace("0,1,2,3,4", "0,1") for each in arguments]
            if "hydra/launcher=joblib" in arguments:  # which tests/app/test_search.py gives processes
                fewer.append("hydra.launcher.n_jobs=1")
            clipline(command, *(quick if command == "train" else []), *fewer)
    said = capsys.readouterr().out
    assert all(text in said for text in ("reference", "The winner is", "This run minus"))


def examples():
    pages = [SECTIONS["The parts alone"], *((REPOSITORY / page).read_text() for page in ("docs/loops.md", "README.md"))]
    return [code for page in pages for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL)]


@pytest.mark.parametrize("code", examples(), ids=lambda code: code.splitlines()[-1][:30])
@pytest.mark.slow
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


@pytest.mark.slow
def test_the_reference_is_up_to_date():
    assert {path.name: path.read_text() for path in REFERENCE.iterdir()} == pages(), "Run `make docs`."


@pytest.mark.slow
def test_the_reference_has_every_choice_and_key():
    reference = (REFERENCE / "config.md").read_text()
    sections = dict(section.split("\n", 1) for section in reference.split("\n## ")[1:])
    root = yaml.safe_load((CONF / "train.yaml").read_text()).keys() - {"defaults", "hydra"}
    assert set(re.findall(r"\*\*`(\w+)`", sections["Root keys"])) == root
    for path in CONF.glob("*/*.yaml"):
        group = path.parent.name
        if group == "shared":
            continue
        assert f"- `{path.stem}`: " in sections[group]
        if group != "experiment":
            node = pipeline.compose(f"{group}={path.stem}")[group]
            for key in node.get(path.stem, node) if group in ("fields", "callbacks") else node:
                assert key == "_target_" or f".{key}`**" in sections[group], (path, key)


def test_links_between_pages_lead_somewhere():
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./]+)#?([\w-]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                text = (page.parent / target).read_text().lower().replace(" ", "-").replace("'", "")
                assert f"#-{anchor}\n" in text, (page, anchor)
