"""Hands FFmpeg a file that is in an archive or a bucket."""

import os

from pipeline.stores import StoredFile, StoredPath


class Feed(StoredFile):
    """FFmpeg takes a failed read for the file's end, and the video for a damaged one. So the error waits here."""

    def __init__(self, path: StoredPath) -> None:
        super().__init__(path)
        self.failure: Exception | None = None

    def read(self, size: int = -1) -> bytes:
        try:
            return b"" if self.failure else super().read(size)
        except Exception as error:
            self.failure = error
            return b""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:  # a damaged file points before its own start
            return -1

    def __exit__(self, *details: object) -> None:
        if self.failure:
            raise self.failure from None
