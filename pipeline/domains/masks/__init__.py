"""A class for each pixel, as a field of the batch. See docs/places.md."""
