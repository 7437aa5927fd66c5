"""`http://` and `https://`. A folder is listed by following the links of the server's index pages."""

import uuid
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urljoin, urlsplit

import requests
import urllib3

from pipeline.errors import UserError
from pipeline.storage.fetching import THREADS, WHOLE, in_threads
from pipeline.storage.remote import NO_ANSWER, TIMEOUT, Answer, Remote
from pipeline.stores import Stat, StoredPath

MAX_DEPTH = 16  # of folders; a link on the server may lead back up the tree


def at(scheme: str, host: str, path: str) -> StoredPath:
    return StoredPath(Web(scheme, host), unquote(path))


class Web(Remote):
    lists_everything = False  # a server need not have index pages
    credentials = "the host's entry in ~/.netrc"

    def connect(self) -> requests.Session:
        session = requests.Session()
        session.headers["Accept-Encoding"] = "identity"  # sizes and ranges count the file's own bytes
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * THREADS))
        return session

    def url(self, key: str) -> str:
        return f"{self.address}/{quote(key, errors='surrogateescape')}" if key else self.address

    def request_list(self, prefix: str) -> dict[str, Stat]:
        folders, files = [prefix], []
        for _ in range(MAX_DEPTH):
            keys = [key for links in in_threads(self._links, folders) for key in links]
            folders = [key for key in keys if key.endswith("/")]
            files += [key for key in keys if not key.endswith("/")]
        if folders:
            raise UserError(f"{self.url(folders[0])} is {MAX_DEPTH} folders deep. Does a link there lead back up?")
        return {key: stat for key, stat in zip(files, in_threads(self.stat, files)) if stat}

    def _links(self, folder: str) -> set[str]:
        """The keys of the files and folders right inside this one. Links to anywhere else are left alone."""
        address = f"{self.address}/{quote(folder)}"

        def request() -> bytes:
            response = self.client.get(address, timeout=TIMEOUT)
            if response.status_code == 403:  # how servers say that they have no index pages
                return b""
            response.raise_for_status()
            return response.content

        page, keys = Links(), set()
        page.feed((self.retried(folder, request) or b"").decode(errors="replace"))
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
        response.raise_for_status()
        if urlsplit(response.url).path.endswith("/"):  # a folder
            return None
        if not (size := response.headers.get("Content-Length", "")).isdecimal():
            raise UserError(f"{self.url(key)}: the server does not give this file's size. Download it instead.")
        # With no version from the server, nothing that was learnt of the file earlier can be trusted.
        return Stat(int(size), _version(response) or uuid.uuid4().hex)

    def request_bytes(self, key: str, start: int, stop: int) -> Answer:
        headers = {"Range": f"bytes={start}-{stop - 1}"}
        with self.client.get(self.url(key), headers=headers, stream=True, timeout=TIMEOUT) as response:
            response.raise_for_status()
            if response.status_code == 206:
                return Answer(response.raw.read(), _version(response))
            if (size := self.known(key).size) > max(WHOLE, stop - start):
                raise UserError(
                    f"{self.url(key)} has {size / 1e6:,.0f} MB, and the server cannot send a part of a file. "
                    "Use a server that takes range requests, such as nginx, or download the file."
                )
            return Answer(response.raw.read()[start:stop], _version(response))

    def status(self, error: Exception) -> int | None:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return error.response.status_code
        return NO_ANSWER if isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError) else None


class Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)


def _version(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")
