"""A web server on loopback for a folder, with ranges and index pages. It can be slow, and it can fail."""

import multiprocessing
import os
import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


class Server(ThreadingHTTPServer):
    """It runs in a process of its own. The shared values may be read and set while it does."""

    request_queue_size = 256

    def __init__(self, folder: Path, handler: Any = None) -> None:
        super().__init__(("127.0.0.1", 0), partial(handler or Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.delay, self.failing = multiprocessing.Value("d", 0), multiprocessing.Value("d", 0)  # seconds; a share
        self.requests, self.failed, self.sent = (multiprocessing.Value("q", 0) for _ in range(3))
        self.random = random.Random(0)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A worker that ends drops its connections."""


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        _add(self.server.requests, 1)
        time.sleep(self.server.delay.value)
        fault = self.server.random.random() < self.server.failing.value and self.server.random.randint(1, 3)
        _add(self.server.failed, bool(fault))
        if fault == 1:
            self.send_error(503)
        elif fault == 2:
            self.close_connection = True
        elif os.path.isfile(path := self.translate_path(self.path)):
            self.send_file(path, cut_short=fault == 3)
        else:
            getattr(super(), f"do_{self.command}")()

    do_HEAD = do_GET

    def send_file(self, path: str, *, cut_short: bool = False) -> None:
        status = os.stat(path)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(int(asked[2]) + 1, status.st_size)) if asked else (0, status.st_size)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", f'"{status.st_mtime_ns}"')
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{status.st_size}")
        self.end_headers()
        if self.command == "GET":
            self.close_connection |= cut_short
            if count := (stop - start) // 2 if cut_short else stop - start:
                _add(self.server.sent, count)
                with open(path, "rb") as file:
                    self.connection.sendfile(file, start, count)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _add(counter: Any, amount: int) -> None:
    with counter.get_lock():
        counter.value += amount


@contextmanager
def serve(folder: Path, handler: Any = None) -> Iterator[Server]:
    with Server(folder, handler) as server:
        # Not a multiprocessing.Process, which anyone who waits for a loader's workers would wait for too.
        if not (process := os.fork()):
            parent, server.timeout = os.getppid(), 1
            try:
                while os.getppid() == parent:
                    server.handle_request()
            finally:
                os._exit(0)
        try:
            yield server
        finally:
            os.kill(process, 9)
            os.waitpid(process, 0)
