"""`data=boxes`."""
