"""A fork may delete any domain, and a project may take one over."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY, clipline, summary, train

SMALL = ["epochs=1", "steps_per_epoch=2", "collate.size=16", "model.width=4", "loader.num_workers=0"]


def test_only_the_migrations_name_a_domains_folder():
    engine = [path for path in REPOSITORY.glob("pipeline/**/*.py") if "domains" not in path.parts]
    assert [path.name for path in engine if re.search(r"\bdomains[./]\w", path.read_text())] == ["migrations.py"]


@pytest.mark.slow
def test_the_engine_works_without_any_domain(tmp_path):
    for name in ("pipeline", "conf"):
        shutil.copytree(REPOSITORY / name, name, ignore=shutil.ignore_patterns("domains"))
    code = f"""if True:
        import importlib, os, pkgutil, pipeline
        from pipeline.app.cli import main
        assert pipeline.__file__.startswith(os.getcwd())
        for module in pkgutil.walk_packages(pipeline.__path__, "pipeline."):
            module.name.endswith("__main__") or importlib.import_module(module.name)
        main(["train", *{SMALL}, "hydra.run.dir=run"])
        for command in (["evaluate", "run", "--views", "1"], ["replay", "run"], ["export", "run", "model.pt2"]):
            main(command)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert summary(tmp_path / "run")["steps"] == 2 and Path("model.pt2").exists()


def test_a_domain_trains_as_a_projects_own(project):
    files = {f"my_points/{path.name}": path for path in REPOSITORY.glob("pipeline/domains/keypoints/*.py")}
    files |= {name: REPOSITORY / name for name in ("conf/data/keypoints.yaml", "conf/task/keypoints.yaml")}
    files["conf/fields/points.yaml"] = REPOSITORY / "conf/fields/points.yaml"
    for name, path in files.items():
        project(name, path.read_text().replace("pipeline.domains.keypoints", "my_points"))
    run = train("run", "experiment=keypoints", "epochs=1", "steps_per_epoch=2")
    assert "pipeline.domains" not in (run / ".hydra/config.yaml").read_text()
    clipline("evaluate", run, "--output", "scores", "loader.num_workers=0")
    assert summary(run)["val_error"] > 0
