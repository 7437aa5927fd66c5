"""`data=synthetic`: videos in four classes, which are generated on first use."""

from pathlib import Path

from pipeline.catalog.sources.folder import Videos
from pipeline.video.synthetic import write_videos


class Synthetic(Videos):
    """100 videos in four classes, which are generated on first use, for trying things without data of your own."""

    generates_flippable = True

    def generate(self, folder: Path) -> None:
        write_videos(folder, videos_per_class=25)
