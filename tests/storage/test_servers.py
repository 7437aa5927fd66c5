"""Servers that are slow, strict or incomplete. All are on loopback, and every lookup of credentials is a mock."""

import logging
import os
import pickle
import random
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from benchmarks.server import Handler, serve
from pipeline.catalog.sources.folder import Videos
from pipeline.errors import BadFile, TransientError, UserError
from pipeline.storage import fetching
from pipeline.storage.locations import locate
from tests.storage.places import GoogleHandler, aws_settings, files_of, google_server, pack

CONTENT = random.Random(0).randbytes(1000)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, which are noted and not taken."""
    noted = []
    left_over = set(threading.enumerate()) - {threading.current_thread()}  # which may still retry an earlier server

    def sleep(seconds):
        if threading.current_thread() not in left_over:
            noted.append(seconds)

    monkeypatch.setattr("pipeline.storage.remote.time", SimpleNamespace(sleep=sleep))
    fetching._keep.cache_clear()
    return noted


def answer(handler, status, body=b"", **headers):
    handler.send_response(status)
    for name, value in (headers | {"Content_Length": len(body)}).items():
        handler.send_header(name.replace("_", "-"), str(value))
    handler.end_headers()
    handler.wfile.write(body if handler.command == "GET" else b"")


def handling(intercept, base=Handler):
    """A handler that first gives each request to `intercept`, which returns True to have it served as usual."""

    class Intercepting(base):
        def do_GET(self):
            with open("requests.log", "a") as log:
                log.write(f"{self.command} {self.path}\n")
            if intercept(self):
                super().do_GET()

        do_HEAD = do_GET

    return Intercepting


def requests_for(text):
    return sum(text in line for line in Path("requests.log").read_text().splitlines())


@pytest.mark.parametrize("suffix", [".mp4", ".tar"])
def test_links_that_lead_nowhere_are_reported(suffix, tmp_path):
    for name in ("open/1", "open/gone", "closed/1", "lost/1", "@eaDir/1"):
        pack(tmp_path / f"data/{name}{suffix}", {"1.mp4": CONTENT})
    statuses = {"/data/closed/": 403, "/data/lost/": 404, f"/data/open/gone{suffix}": 404}
    statuses["/data/%40eaDir/"] = 403  # litter, which nobody misses
    with serve(tmp_path, handling(lambda it: it.path not in statuses or answer(it, statuses[it.path]))) as server:
        root = Videos(root=f"{server.url}/data").folder()
    prefix = "data/" if suffix == ".mp4" else ""
    assert root.store.keys(root.key) == [f"{prefix}open/1.mp4"]
    assert list(root.store.unreachable(root.key)) == [
        prefix + key for key in ("closed/", "lost/", f"open/gone{suffix}")
    ]
    assert list(root.store.unreachable(f"{prefix}open")) == [f"{prefix}open/gone{suffix}"]
    assert not root.store.diagnose()


class Unversioned(Handler):
    def send_header(self, name, value):
        if name != "ETag":
            super().send_header(name, value)


@pytest.mark.parametrize("name", ["1.mp4", "1.tar"])
def test_a_server_without_versions_is_mentioned_and_a_new_size_is_still_noticed(name, tmp_path):
    file = pack(tmp_path / "data" / name, {"1.mp4": CONTENT})
    with serve(file.parent, Unversioned) as server:
        root = Videos(root=server.url).folder()
        ((caution, _),) = root.store.diagnose()
        assert "neither ETag nor Last-Modified" in caution and f"{server.url}/{name}" in caution
        file.write_bytes(b"x" * 20_000)
        with pytest.raises(UserError, match="has changed"):
            (root / "1.mp4").read_bytes()


def trickle(handler):
    """Headers that are never silent, and that take ten seconds."""
    with suppress(OSError):
        handler.wfile.write(b"HTTP/1.1 400 Bad Request\r\nSlow: ")
        for _ in range(200):
            handler.wfile.write(b"x")
            time.sleep(0.05)
    handler.close_connection = True


@pytest.mark.parametrize("root", ["all.tar", "all.zip", "videos/up"])
def test_a_trickle_cannot_hold_up_the_listing_of_an_archive_or_indexing(root, own_videos):
    for name in ("all.tar", "all.zip"):
        pack(own_videos.parent / name, files_of(own_videos))

    def slow_files(handler):
        return handler.command == "HEAD" or not handler.path.endswith((".tar", ".zip", ".mp4")) or trickle(handler)

    with (
        serve(own_videos.parent, handling(slow_files)) as server,
        pytest.raises(UserError, match=rf"{root}.*took over 0\.3 s.*data\.timeout"),
    ):
        Videos(root=f"{server.url}/{root}", timeout=0.3, index_workers=0).load()


@pytest.mark.parametrize("slow", ["GET /", "HEAD /1.bin", "GET /1.bin"])
def test_every_request_ends_within_the_stores_timeout(slow, tmp_path):
    Path("1.bin").write_bytes(CONTENT)
    with serve(Path.cwd(), handling(lambda it: f"{it.command} {it.path}" != slow or trickle(it))) as server:
        root = locate(server.url)
        root.store.timeout = 0.3
        with pytest.raises(UserError, match=r"took over 0\.3 s.*data\.timeout"):
            assert root.store.keys("") and (root / "1.bin").read_bytes()


def test_retry_after_is_obeyed_within_reason(waits):
    Path("1.bin").write_bytes(CONTENT)
    asked = iter(["7", formatdate(time.time() + 100, usegmt=True), "soon", None, "3600"])

    def busy(handler):
        return (wait := next(asked)) is None or answer(handler, 429, Retry_After=wait)

    with serve(Path.cwd(), handling(busy)) as server:
        file = locate(f"{server.url}/1.bin")
        assert file.stat().size == 1000
        with pytest.raises(TransientError, match="asks to wait 3,600 s"):
            file.read_bytes()
    assert waits == [7, pytest.approx(100, abs=60), 0.2]


def signing(handler):
    """Redirects to a URL that is good only for GET, and only while the file `signature` says the same."""
    path, _, signature = handler.path.partition("?signature=")
    if not signature:
        return answer(handler, 302, Location=f"{path}?signature={Path('signature').read_text()}")
    valid = handler.command == "GET" and signature == Path("signature").read_text() and "revoked" not in signature
    return valid or answer(handler, 403)


def test_a_redirect_is_followed_once_until_it_expires_and_its_signature_shows_nowhere(monkeypatch, caplog):
    monkeypatch.setattr(fetching, "WHOLE", 100)
    monkeypatch.setattr(fetching, "BLOCK", 100)
    caplog.set_level(logging.DEBUG, "urllib3")
    Path("1.bin").write_bytes(CONTENT)
    Path("signature").write_text("hunter1")
    with serve(Path.cwd(), handling(signing)) as server:
        store = locate(server.url).store
        assert store.known("1.bin").size == 1000
        os.remove("requests.log")
        assert store.read("1.bin", 0, 400) == CONTENT[:400]
        Path("signature").write_text("hunter2")
        assert store.read("1.bin", 400, 800) == CONTENT[400:800]
        assert requests_for("1.bin") - requests_for("signature") == 2
        assert b"hunter" not in pickle.dumps(store)
        Path("signature").write_text("hunter3-revoked")
        with pytest.raises(UserError, match="403 Forbidden") as refusal:
            store.read("1.bin", 800, 900)
    assert "1.bin" in caplog.text and "hunter" not in caplog.text + str(refusal.value)
    assert refusal.value.__context__ is None


def private_bucket(handler):
    """Two pages of a listing, for the key "good". The second fails once."""
    signer = handler.headers.get("Authorization", "")
    if "=good/" not in signer:
        code = b"InvalidAccessKeyId" if signer else b"AccessDenied"
        return answer(handler, 403, b"<Error><Code>%b</Code></Error>" % code)
    if requests_for("token=next") == 1:
        return answer(handler, 503)
    last = "token=next" in handler.path
    more = b"" if last else b"<IsTruncated>true</IsTruncated><NextContinuationToken>next</NextContinuationToken>"
    entry = b"<Contents><Key>%d.mp4</Key><Size>1</Size></Contents>" % last
    return answer(handler, 200, b"<ListBucketResult>%b%b</ListBucketResult>" % (entry, more))


@pytest.fixture
def s3_keys(monkeypatch):
    """Lists a private bucket, with credentials that take some seconds to come."""
    credentials = pytest.importorskip("botocore.credentials")

    def keys(name, seconds):
        def look_up(session):
            in_time = session.get_config_variable("metadata_service_timeout") >= seconds
            return credentials.Credentials(name, "made-up") if in_time else None

        monkeypatch.setattr("botocore.session.Session.get_credentials", look_up)
        return locate("s3://bucket").store.keys("")

    with serve(Path.cwd(), handling(private_bucket)) as server, aws_settings(server.url):
        yield keys


def test_s3_credentials_that_are_slow_to_come_are_waited_for(s3_keys, waits):
    assert s3_keys("good", seconds=3) == ["0.mp4", "1.mp4"]
    assert (requests_for("GET"), len(waits)) == (4, 1)  # without credentials, page 1, and page 2 twice


def test_a_refusal_by_s3_gives_its_code_and_says_if_there_were_no_credentials(s3_keys):
    with pytest.raises(UserError, match=r"\(403 Forbidden\) with InvalidAccessKeyId\. Check"):
        s3_keys("bad", seconds=0)
    with pytest.raises(UserError, match=r"with AccessDenied\. No credentials were found"):
        s3_keys("good", seconds=1000)


def test_a_google_listing_repeats_only_a_failed_page_and_only_by_our_rule(waits):
    def paging(handler):
        url = urlsplit(handler.path)
        if not url.path.endswith("/o"):
            return answer(handler, 404)
        if "pageToken" not in parse_qs(url.query):
            return handler.send_json({"items": [{"name": "0", "size": "1"}], "nextPageToken": "next"})
        if requests_for("pageToken") < 3:
            return answer(handler, 503)
        return handler.send_json({"items": [{"name": "1", "size": "1"}]})

    with google_server(Path.cwd(), handling(paging, GoogleHandler)):
        assert locate("gs://bucket").store.keys("") == ["0", "1"]
    assert (requests_for("/o?"), len(waits)) == (4, 2)


def test_googles_client_keeps_a_connection_for_every_thread(tmp_path, caplog):
    def slowly(handler):
        time.sleep(0.2)
        return True

    with google_server(tmp_path, handling(slowly, GoogleHandler)):
        fetching.in_threads(locate("gs://bucket").store.stat, map(str, range(fetching.THREADS)))
    assert "pool is full" not in caplog.text


@pytest.mark.parametrize("listed", [True, False])
def test_an_object_that_google_stores_gzipped_is_named_as_such(listed, tmp_path):
    pack(tmp_path / "bucket/gzipped.mp4", {})
    with google_server(tmp_path):
        root = locate("gs://bucket")
        assert not listed or root.is_dir()
        with pytest.raises(BadFile, match=r"gzipped\.mp4: stored with Content-Encoding: gzip.*without -z"):
            (root / "gzipped.mp4").read_bytes()
