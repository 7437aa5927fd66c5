"""LeRobot's datasets, and learning a robot's actions from them. See docs/robots.md."""
