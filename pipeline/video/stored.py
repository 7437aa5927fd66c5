"""Hands FFmpeg a file that is in an archive or a bucket."""

import os

from pipeline.storage.base import StoredFile, StoredPath

WINDOW = 2**18  # bytes. FFmpeg asks for 2**15 at a time, and each read of an archive opens it anew.


class Feed(StoredFile):
    """A stored file for FFmpeg to read. It holds back a read error, and raises it when the `with` block ends.

    FFmpeg would mistake a failed read for the end of the file, and the video would seem damaged.
    """

    def __init__(self, path: StoredPath) -> None:
        super().__init__(path)
        self.failure: Exception | None = None
        self.window_start, self.window = 0, b""

    def read(self, size: int = -1) -> bytes:
        """May give fewer bytes than asked for, as FFmpeg allows."""
        if self.failure or self.position >= self.size:
            return b""
        if not 0 <= self.position - self.window_start < len(self.window):
            start = self.position - self.position % WINDOW
            try:
                self.window = self.path.store.read(self.path.key, start, min(start + WINDOW, self.size))
            except Exception as error:
                self.failure = error
                return b""
            self.window_start = start
        at = self.position - self.window_start
        content = self.window[at : at + min(size if size >= 0 else WINDOW, self.size - self.position)]
        self.position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:  # a damaged file points before its own start
            return -1

    def __exit__(self, *details: object) -> None:
        if self.failure:
            raise self.failure from None
