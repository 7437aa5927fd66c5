"""A fork may delete every leaf."""

import shutil
import subprocess
import sys

from tests.helpers import REPOSITORY, summary

LEAVES = """
    arrays images timeline callbacks catalog/tables/published/boris.py catalog/tables/published/charades.py
    storage/s3.py storage/gs.py
    catalog/sources/descriptors.py catalog/sources/netcdf.py catalog/sources/public.py catalog/sources/tagged.py catalog/sources/mix.py catalog/features.py
    catalog/sources/pictures.py catalog/sources/images.py catalog/sources/frames.py catalog/sources/generated.py video/planes.py video/stream.py
    sampling/samplers/all_windows.py sampling/blocks.py sampling/samplers/buckets.py sampling/samplers/weighted.py sampling/combs.py
    sampling/shares.py sampling/turns.py sampling/catch_up.py sampling/clips/whole.py
    loading/loader/persistent_shared.py loading/loader/respawn.py loading/loader/streaming.py loading/loader/table.py loading/cache/ahead.py
    loading/cache/kept_clips.py loading/fields/second.py loading/fields/future.py loading/fields/lengths.py loading/collate/resize.py
    tasks/multilabel.py tasks/contrastive.py tasks/next_frames.py models/motion.py models/pretrained.py
    models/huggingface.py models/timm.py models/linear.py
    app/commands/predict_timeline.py app/extra_commands/export.py app/extra_commands/extract.py
    app/extra_commands/preview.py app/commands/export.py app/export_notes.py app/commands/extract.py app/commands/preview.py
    reporting/sections/tags.py reporting/sections/scatter.py reporting/sections/most_drawn.py
    reporting/sections/timeline.py
"""


def test_the_default_run_needs_no_leaf(tmp_path):
    for name in ("pipeline", "conf"):
        shutil.copytree(REPOSITORY / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for leaf in LEAVES.split():
        path = tmp_path / "pipeline" / leaf
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    code = """if True:
        from pipeline.app.cli import main
        main(["train", "epochs=1", "collate.size=16", "hydra.run.dir=run"])
        for command in ("replay", "evaluate"):
            main([command, "run"])
        main(["check"])
        print(main.__code__.co_filename)
    """
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith(str(tmp_path))
    assert summary(tmp_path / "run")["steps"] == 20
