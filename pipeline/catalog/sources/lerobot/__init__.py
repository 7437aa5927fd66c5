"""`data=lerobot`: LeRobot's datasets of versions 2 and 3, read where they lie."""
