"""`data=lerobot`: LeRobot's datasets of versions 2 and 3, read where they lie."""

from pipeline.catalog.sources.lerobot.source import LeRobot as LeRobot
