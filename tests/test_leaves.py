"""A fork may delete any leaf, alone or with all the others."""

import shutil
import subprocess
import sys

import grimp
import pytest

from tests.helpers import REPOSITORY, summary

WITH_TEXT = "models.video_text tasks.zero_shot app.commands.search models.chat tasks.chat"
MARKS = "catalog.sources.marks catalog.sources.keypoints catalog.sources.boxes loading.fields.masks"
ROBOTS = "catalog.sources.lerobot loading.fields.episode"
# A line for each leaf: its modules, and then any other leaves that are built on it.
LEAVES = f"""
    arrays catalog.sources.descriptors catalog.sources.netcdf
    catalog.sources.netcdf arrays.netcdf_series
    catalog.sources.descriptors arrays.descriptors
    images catalog.sources.pictures catalog.sources.images catalog.sources.frames {ROBOTS} {MARKS}
    catalog.sources.marks catalog.sources.keypoints catalog.sources.boxes
    catalog.sources.keypoints loading.fields.points tasks.keypoints app.predicting.keypoints
    catalog.sources.boxes loading.fields.boxes tasks.boxes tasks.frame_map app.predicting.boxes
    loading.fields.masks images.masks
    loading.fields.tube_mask tasks.masked
    tasks.feature_maps tasks.keypoints tasks.boxes tasks.masked
    sampling.clips.around
    audio loading.fields.audio
    {ROBOTS}
    loading.fields.action
    loading.fields.times
    loading.collate.full_size
    sampling.clips.history
    models.policy
    tasks.imitation reporting.sections.actions
    catalog.sources.public catalog.sources.hmdb51 catalog.sources.kinetics catalog.sources.ssv2 catalog.sources.ucf101
    catalog.sources.frames
    catalog.sources.generated
    catalog.sources.mix catalog.sources.lerobot.mix
    catalog.sources.tagged
    catalog.sources.recordings
    catalog.tables.published.boris
    catalog.tables.published.charades
    catalog.tables.published.mmaction
    catalog.tables.published.ucf_crime
    storage.s3
    storage.gs
    storage.web
    video.planes
    sampling.samplers.balanced
    sampling.samplers.buckets
    sampling.samplers.stream
    sampling.samplers.weighted
    sampling.clips.variable
    sampling.clips.whole loading.fields.lengths
    loading.loader.table loading.loader.persistent_shared loading.loader.respawn
    loading.loader.streaming
    loading.cache.ahead loading.cache.kept_clips
    loading.fields.second
    loading.fields.future
    loading.collate.resize loading.collate.pad
    loading.collate.center_crop
    loading.collate.stack
    models.pretrained models.huggingface models.timm models.torchvision models.tsm {WITH_TEXT}
    hub models.huggingface loading.fields.tokens {WITH_TEXT}
    models.huggingface
    models.video_text tasks.zero_shot app.commands.search
    models.chat tasks.chat catalog.texts.conversations loading.fields.tokens catalog.sources.questions
    app.commands.search app.predicting.moments
    models.custom models.policy
    models.forecaster
    models.linear
    models.mlp
    models.motion
    tasks.multilabel reporting.sections.tags
    tasks.regression tasks.row_evaluation reporting.sections.scatter
    tasks.contrastive
    tasks.next_frames
    tasks.timeline reporting.sections.timeline app.commands.predict_timeline
    sampling.samplers.by_time tasks.timeline reporting.sections.timeline app.commands.predict_timeline
    loading.fields.frame_labels tasks.timeline reporting.sections.timeline app.commands.predict_timeline
    training.optimizers.sgd
    callbacks.logger callbacks.mlflow callbacks.tensorboard callbacks.wandb
    callbacks.early_stopping
    callbacks.ema
    callbacks.hard_examples
    reporting.sections.most_drawn
    app.commands.export app.export_notes
    app.commands.extract
    app.commands.preview
""".strip().splitlines()
# These import a leaf only when an option asks for it: data.pixels=yuv, and prepare --frames.
ON_REQUEST = {"video.planes": "catalog.sources.folder", "images.prepare": "app.commands.prepare"}


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("pipeline", cache_dir=None)


@pytest.mark.parametrize("leaf", LEAVES, ids=lambda leaf: leaf.split()[0])
def test_nothing_that_stays_imports_a_leaf(graph, leaf):
    gone = {f"pipeline.{name}" for name in leaf.split()}
    assert gone <= graph.modules
    gone |= {each for name in gone for each in graph.find_descendants(name)}
    for module in gone:
        allowed = f"pipeline.{ON_REQUEST.get(module.removeprefix('pipeline.'))}"
        assert graph.find_modules_that_directly_import(module) <= {*gone, allowed}


@pytest.mark.slow
def test_the_default_run_needs_no_leaf(tmp_path):
    for name in ("pipeline", "conf"):
        shutil.copytree(REPOSITORY / name, tmp_path / name)
    for name in sorted({name for leaf in LEAVES for name in leaf.split()}, reverse=True):
        path = tmp_path / "pipeline" / name.replace(".", "/")
        shutil.rmtree(path) if path.is_dir() else path.with_suffix(".py").unlink()
    code = """if True:
        import importlib, pkgutil, pipeline
        from pipeline.app.cli import main
        for module in pkgutil.walk_packages(pipeline.__path__, "pipeline."):
            if module.name != "pipeline.__main__":
                importlib.import_module(module.name)
        main(["train", "epochs=1", "steps_per_epoch=4", "collate.size=16", "hydra.run.dir=run"])
        main(["replay", "run"])
        main(["evaluate", "run", "--views", "1"])
        main(["check"])
        print(pipeline.__file__)
    """
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith(str(tmp_path))
    assert summary(tmp_path / "run")["steps"] == 4
