"""Image files as items of one frame, and folders of them as videos."""
