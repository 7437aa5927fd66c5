"""A fork may delete every leaf."""

import shutil
import subprocess
import sys

from tests.helpers import REPOSITORY, summary

LEAVES = """
    arrays images timeline callbacks catalog/published/boris.py catalog/published/charades.py
    storage/s3.py storage/gs.py
    catalog/descriptors.py catalog/netcdf.py catalog/public.py catalog/tagged.py catalog/mix.py catalog/features.py
    catalog/pictures.py catalog/images.py catalog/frames.py catalog/generated.py video/planes.py video/stream.py
    sampling/windows.py sampling/blocks.py sampling/buckets.py sampling/weighted.py sampling/combs.py
    sampling/shares.py sampling/turns.py sampling/catch_up.py sampling/whole.py
    loading/persistent_shared.py loading/respawn.py loading/streaming.py loading/table.py loading/decode_ahead.py
    loading/kept_clips.py loading/second_clip.py loading/future_frames.py loading/lengths.py loading/whole_frame.py
    training/multilabel.py training/contrastive.py training/next_frames.py training/motion.py training/pretrained.py
    training/huggingface.py training/timm_frames.py training/linear.py
    app/extra_commands/timeline.py app/extra_commands/export.py app/extra_commands/extract.py
    app/extra_commands/preview.py app/export.py app/export_notes.py app/extract.py app/preview.py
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
