"""`http://` and `https://`. A folder is listed by following the links of the server's index pages."""

import logging
import re
import uuid
from contextlib import suppress
from functools import partial
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urljoin, urlsplit

import requests
import urllib3

from pipeline.errors import Diagnostic, UserError
from pipeline.storage.base import Stat, StoredPath, changed
from pipeline.storage.fetching import THREADS, WHOLE, in_threads
from pipeline.storage.folders import is_litter
from pipeline.storage.remote import NO_ANSWER, TIMEOUT, Answer, Remote

MAX_DEPTH = 16  # of folders; a link on the server may lead back up the tree


def at(scheme: str, host: str, path: str) -> StoredPath:
    return StoredPath(Web(scheme, host), unquote(path))


class Session(requests.Session):
    """An HTTP session that remembers redirects.

    It belongs to one process, so the signed URLs that it remembers are never pickled or stored.
    """

    def __init__(self) -> None:
        super().__init__()
        self.targets: dict[str, str] = {}  # the redirect target of each file that is read in parts, by its URL
        self.headers["Accept-Encoding"] = "identity"  # sizes and ranges count the file's own bytes
        for scheme in ("http://", "https://"):
            self.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * THREADS))

    def get_range(self, url: str, start: int, stop: int, *, remember: bool = False) -> requests.Response:
        get = partial(self.get, headers={"Range": f"bytes={start}-{stop - 1}"}, stream=True, timeout=TIMEOUT)
        if target := self.targets.get(url):
            with suppress(requests.RequestException):
                response = get(target)
                if response.status_code == 206:
                    return response
                response.close()
            self.targets.pop(url, None)  # signed URLs expire, and the original URL then redirects to a new one
        response = get(url)
        if remember and response.history and response.status_code == 206:
            self.targets[url] = response.url
        return response


class Web(Remote):
    lists_everything = False  # a server need not have index pages
    credentials = "the host's entry in ~/.netrc"

    def __init__(self, scheme: str, host: str) -> None:
        super().__init__(scheme, host)
        self.dead_links: dict[str, str] = {}  # the reason why each link could not be opened, by its key
        self.unversioned: set[str] = set()

    def connect(self) -> Session:
        return Session()

    def unreachable(self, folder: str) -> dict[str, str]:
        prefix = f"{folder}/" if folder else ""
        keys = sorted(key for key in self.dead_links if key.startswith(prefix))
        return {key: self.dead_links[key] for key in keys if not is_litter(key.removeprefix(prefix))}

    def diagnose(self) -> list[Diagnostic]:
        if not self.unversioned:
            return []
        text = (
            f"The server sends neither ETag nor Last-Modified for {len(self.unversioned):,} of the files, such as "
            f"{self.url(min(self.unversioned))}. A change that keeps such a file's size goes unnoticed during a run, "
            "and every run indexes it again. Have the server send one of them, or download the files."
        )
        return [Diagnostic(text)]

    def url(self, key: str) -> str:
        return f"{self.address}/{quote(key, errors='surrogateescape')}" if key else self.address

    def request_list(self, prefix: str) -> dict[str, Stat]:
        folders, files = [prefix], []
        for _ in range(MAX_DEPTH):
            keys: list[str] = []
            for folder, links in zip(folders, in_threads(self._links, folders)):
                if links is not None:
                    keys += links
                elif folder != prefix:
                    self.dead_links[folder] = "the server links to this folder, but does not list it (403 or 404)"
            folders = [key for key in keys if key.endswith("/")]
            files += [key for key in keys if not key.endswith("/")]
        if folders:
            raise UserError(f"{self.url(folders[0])} is {MAX_DEPTH} folders deep. Does a link there lead back up?")
        stats = {key: stat for key, stat in zip(files, in_threads(self.stat, files)) if stat}
        self.dead_links |= {key: "the server links to it, but has no such file" for key in files if key not in stats}
        return stats

    def _links(self, folder: str) -> set[str] | None:
        """Returns the keys directly inside a folder, or None if it has no index page. Other links are ignored."""
        address = f"{self.address}/{quote(folder)}"

        def request() -> bytes | None:
            response = self.client.get(address, timeout=TIMEOUT)
            if response.status_code == 403:  # how servers say that they have no index pages
                return None
            response.raise_for_status()
            return response.content

        if (content := self.ask(folder, request)) is None:
            return None
        page = Links()
        keys = set()
        page.feed(content.decode(errors="replace"))
        for link in page.links:
            url = urlsplit(urljoin(address, link))
            key = unquote(url.path)[1:]
            name = key.removeprefix(folder).removesuffix("/")
            inside = url.netloc.lower() == self.host.lower() and key.startswith(folder) and not url.query
            if inside and name and "/" not in name and not name.startswith("."):
                keys.add(key)
        return keys

    def request_stat(self, key: str) -> Stat | None:
        response = self.client.head(self.url(key), allow_redirects=True, timeout=TIMEOUT)
        # A URL that is signed for GET refuses HEAD, and some servers do not know HEAD at all.
        if response.status_code in (400, 401, 403, 404, 405, 501) or (response.ok and _size(response) is None):
            with self.client.get_range(self.url(key), 0, 1) as response:
                if response.status_code == 206:
                    response.raw.read(1)  # so that the connection can be reused
        if urlsplit(response.url).path.endswith("/"):  # a folder
            return None
        if response.status_code == 416:  # the file is empty
            return Stat(0, _version(response))
        response.raise_for_status()
        if (size := _size(response)) is None:
            raise UserError(f"{self.url(key)}: the server does not give this file's size. Download it instead.")
        if not _version(response):
            self.unversioned.add(key)
        # Without a version from the server, a random one ensures that nothing saved about the file is reused.
        return Stat(size, _version(response) or uuid.uuid4().hex)

    def request_bytes(self, key: str, start: int, stop: int) -> Answer:
        size = self.known(key).size
        with self.client.get_range(self.url(key), start, stop, remember=stop - start < size) as response:
            response.raise_for_status()
            if _size(response) not in (size, None):
                raise changed(self.url(key))
            if response.status_code == 206:
                return Answer(response.raw.read(), _version(response))
            if size > max(WHOLE, stop - start):
                raise UserError(
                    f"{self.url(key)} has {size / 1e6:,.0f} MB, and the server cannot send a part of a file. "
                    "Use a server that takes range requests, such as nginx, or download the file."
                )
            return Answer(response.raw.read()[start:stop], _version(response))

    def status(self, error: Exception) -> int | None:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return error.response.status_code
        return NO_ANSWER if isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError) else None

    def retry_after(self, error: Exception) -> float:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            with suppress(urllib3.exceptions.InvalidHeader, ValueError):
                return urllib3.Retry().parse_retry_after(error.response.headers.get("Retry-After", "0"))
        return 0


class Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)


def _version(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


def _size(response: requests.Response) -> int | None:
    """Returns the size of the whole file, even if the answer holds a part of it."""
    if response.status_code == 206:
        size = response.headers.get("Content-Range", "").rpartition("/")[2]
    else:
        size = response.headers.get("Content-Length", "")
    return int(size) if size.isdecimal() else None


def _drop_signatures(record: logging.LogRecord) -> bool:
    """Removes the query from URLs in a log record. urllib3 logs signed redirects, and a run stores its log."""
    record.msg = re.sub(r"\?\S+", "?...", record.getMessage())
    record.args = ()
    return True


for name in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(name).addFilter(_drop_signatures)
