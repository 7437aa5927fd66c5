"""Archives, and servers on loopback. Every client is pointed at those, with credentials that are made up."""

import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
import zipfile
from contextlib import contextmanager, suppress
from unittest.mock import patch
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from benchmarks.server import Handler, serve
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.clip_crop import ClipCrop
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.schedule import Schedule
from tests.helpers import wait_for

SECRET = "made-up-secret"


def files_of(folder, prefix=""):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {prefix + str(path.relative_to(folder)): path.read_bytes() for path in paths}


def pack(archive, files, compression=zipfile.ZIP_STORED):
    archive.parent.mkdir(parents=True, exist_ok=True)
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive, "w", compression) as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
        return archive
    with tarfile.open(archive, "w:gz" if archive.suffix == ".gz" else "w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return archive


def builder_of(source, batch_size=4, cache=None):
    catalog = source.load(["all"])["all"]
    schedule = Schedule(catalog, PerVideo(clips_per_video=1), Dense(frames=4), batch_size=batch_size)
    return BatchBuilder(schedule, ClipCrop(size=16), cache)


def one_pass(builder):
    return [clip for step in range(builder.schedule.steps_per_pass) for clip in builder[step].receipt.clips]


def described(source):
    """Each item's split and class, by its path."""
    splits = source.load(["train", "val", "test"])
    return {
        catalog.path(item): (split, splits.classes[label] if label >= 0 else None)
        for split, catalog in splits.catalogs.items()
        for item, label in enumerate(catalog.labels)
    }


@contextmanager
def environment(prefixes, **values):
    own = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    with patch.dict(os.environ, own | values | {"no_proxy": "127.0.0.1"}, clear=True):
        yield


def aws_settings(endpoint):
    return environment(
        ("AWS_",),
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


@contextmanager
def s3_server(folder, log):
    """Each folder in `folder` is a bucket."""
    if not shutil.which("rclone"):
        pytest.skip("rclone is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--addr", f"127.0.0.1:{port}", "--auth-key", f"made-up,{SECRET}", "--dir-cache-time", "0s"]
    command = ["rclone", "serve", "s3", folder, *options, "--config", os.devnull, "-vv", "--log-file", log]

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with aws_settings(f"http://127.0.0.1:{port}"), subprocess.Popen(command) as process:
        try:
            wait_for(listening, 30)
            yield
        finally:
            process.kill()


class GoogleHandler(Handler):
    """The three calls of Google's JSON API that are used. A file's generation is the time when it was written."""

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        bucket, _, key = url.path.partition("/b/")[2].partition("/o")
        folder, key = f"{self.directory}/{bucket}", unquote(key[1:])

        def about(key):
            status = os.stat(f"{folder}/{key}")
            record = {"name": key, "size": str(status.st_size), "generation": str(status.st_mtime_ns)}
            if "gzipped" in key and "contentEncoding" in query.get("fields", "contentEncoding"):
                record["contentEncoding"] = "gzip"
            return record

        if not key:
            keys = [os.path.relpath(f"{at}/{name}", folder) for at, _, names in os.walk(folder) for name in names]
            self.send_json({"items": [about(key) for key in keys if key.startswith(query.get("prefix", ""))]})
        elif not os.path.isfile(f"{folder}/{key}"):
            self.send_error(404)
        elif query.get("alt") != "media":
            self.send_json(about(key))
        elif query["ifGenerationMatch"] != about(key)["generation"]:
            self.send_error(412)
        else:
            self.send_file(f"{folder}/{key}")

    def send_json(self, record):
        self.send_response(200)
        self.send_header("Content-Length", str(len(text := json.dumps(record).encode())))
        self.end_headers()
        self.wfile.write(text)


@contextmanager
def google_server(folder, handler=GoogleHandler):
    """With an emulator's address, Google's client looks for no credentials."""
    pytest.importorskip("google.cloud.storage")
    with serve(folder, handler) as server:
        settings = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", "GOOGLE_CLOUD_PROJECT": "made-up"}
        with environment(("GOOGLE_", "GCLOUD_", "API_ENDPOINT"), STORAGE_EMULATOR_HOST=server.url, **settings):
            yield
