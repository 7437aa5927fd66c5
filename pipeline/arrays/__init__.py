"""Arrays behind the same reader interface as video: a row is a frame."""
