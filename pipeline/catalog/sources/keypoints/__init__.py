"""`data=keypoints`."""
