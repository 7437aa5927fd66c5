"""The base of buckets and web servers. It caches listings, retries requests, and notices changed files."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import cache, partial
from http.client import responses
from typing import Any, NamedTuple, Self, TypeVar

from pipeline.common.processes import Watchdog
from pipeline.errors import TransientError, UserError
from pipeline.storage.base import Stat, changed, keys_below
from pipeline.storage.fetching import Fetching

T = TypeVar("T")
PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)  # seconds between attempts
TIMEOUT = 30  # seconds of silence that end an attempt
LONGEST_WAIT = 240  # seconds that a server may ask us to wait before the next attempt
NO_ANSWER = 0  # in place of a status, when the connection failed


class Answer(NamedTuple):
    content: bytes
    version: str  # empty if the server gives none


class Remote(Fetching):
    """A store on a server.

    A subclass connects, makes a single attempt at each kind of request, and translates its library's errors.
    """

    remote = True
    lists_everything = True  # whether a file that is absent from a listing is certain not to exist
    credentials: str  # where the credentials come from, for messages
    anonymous = False  # whether `connect` looked for credentials and found none
    refused = False  # whether a request was refused. After that, `connect` waits longer for credentials.

    def __init__(self, scheme: str, host: str) -> None:
        self.scheme = scheme
        self.host = host
        self.address = f"{scheme}://{host}"
        self.stats: dict[str, Stat | None] = {}
        self.listings: dict[str, list[str]] = {}  # sorted keys, by the prefix that they share

    @property
    def client(self) -> Any:
        """This process's own client. If a parent and its child shared a connection, their answers would be mixed up."""
        lock, clients = _clients(os.getpid())
        with lock:
            if self not in clients:
                clients[self] = self.connect()
            return clients[self]

    def connect(self) -> Any:
        raise NotImplementedError

    def request_list(self, prefix: str) -> dict[str, Stat]:
        """Lists the files below a prefix. Each page is its own request, with its own retries and timeout."""
        listing: dict[str, Stat] = {}
        token = None
        while page := self.ask(prefix, partial(self._page, prefix, token)):
            stats, token = page
            listing |= stats
            if not token:
                break
        return listing

    def _page(self, prefix: str, token: str | None) -> tuple[dict[str, Stat], str | None]:
        """Returns one page of a listing, and the token of the next."""
        raise NotImplementedError

    def request_stat(self, key: str) -> Stat | None:
        raise NotImplementedError

    def request_bytes(self, key: str, start: int, stop: int) -> Answer:
        raise NotImplementedError

    def status(self, error: Exception) -> int | None:
        """Returns the HTTP status behind an error, `NO_ANSWER`, or None if no request caused the error."""
        raise NotImplementedError

    def error_code(self, error: Exception) -> str:
        """Returns the service's own code for an error, such as "ExpiredToken", or "" if it has none."""
        return ""

    def retry_after(self, error: Exception) -> float:
        """Returns how many seconds the server asks us to wait before the next attempt."""
        return 0

    def afresh(self) -> Self:
        return type(self)(self.scheme, self.host)

    def keys(self, folder: str) -> list[str]:
        prefix = f"{folder}/" if folder else ""
        if (listing := self._listing_of(prefix)) is None:
            stats = self.retried(folder, lambda: self.request_list(prefix)) or {}
            self.stats |= stats
            listing = self.listings[prefix] = sorted(key for key in stats if not key.endswith("/"))
        return keys_below(listing, folder)

    def stat(self, key: str) -> Stat | None:
        if key and key not in self.stats and not (self.lists_everything and self._listing_of(key) is not None):
            self.stats[key] = self.ask(key, lambda: self.request_stat(key))
        return self.stats.get(key)

    def fetch(self, key: str, start: int, stop: int) -> bytes:
        def request() -> bytes | None:
            content, version = self.request_bytes(key, start, stop)
            if version and version != self.known(key).version:
                return None
            if len(content) != stop - start:
                raise ConnectionError("cut short")
            return content

        if (content := self.ask(key, request)) is None:
            raise changed(self.url(key))
        return content

    def ask(self, key: str, request: Callable[[], T]) -> T | None:
        """Runs a request, with its retries, within `timeout` seconds.

        The libraries' own timeouts only detect silence, so they would never end a slow trickle of bytes.
        """
        return Watchdog(self.timeout, "data.timeout", path=self.url(key)).run(partial(self.retried, key, request))

    def retried(self, key: str, request: Callable[[], T]) -> T | None:
        """Runs a request, and retries it after temporary failures. Returns None if there is no such file.

        Its errors never quote the library's message, which may contain a signed URL.
        """
        pauses = list(PAUSES)
        reconnected = False
        while True:
            client = None
            try:
                client = self.client
                return request()
            except UserError:  # such as a missing library, which `status` could not import either
                raise
            except Exception as error:
                status = NO_ANSWER if isinstance(error, ConnectionError | TimeoutError) else self.status(error)
                if status is None:
                    raise
                cause = f"{status} {responses.get(status, 'Error')}" if status else type(error).__name__
                code = self.error_code(error)
                wait = self.retry_after(error)
            if status in (404, 410, 412, 416):  # 412 and 416 mean that the file has changed, or become shorter
                return None
            if status in (401, 403) and not reconnected:  # looking up the credentials may have timed out
                self._disconnect(client)
                reconnected = True
            elif status not in (NO_ANSWER, 408, 429) and status < 500:
                raise self._refusal(key, cause, code)
            elif pauses and wait <= LONGEST_WAIT:
                time.sleep(max(pauses.pop(0), wait))
            else:
                detail = f"the server asks to wait {wait:,.0f} s" if pauses else f"{len(PAUSES) + 1} attempts"
                raise TransientError(
                    f"{self.url(key)} cannot be read just now ({cause}, {detail}). "
                    "Check the address and the connection, and run again."
                )

    def _disconnect(self, refused_client: Any) -> None:
        lock, clients = _clients(os.getpid())
        with lock:
            self.refused = True
            if self in clients and clients[self] is refused_client:  # otherwise another thread has reconnected
                del clients[self]

    def _refusal(self, key: str, cause: str, code: str) -> UserError:
        with_code = f" with {code}" if code else ""
        anonymous = " No credentials were found, so the request had none." if self.anonymous else ""
        return UserError(
            f"{self.url(key)} is refused ({cause}){with_code}.{anonymous} Check the address and {self.credentials}."
        )

    def _listing_of(self, key: str) -> list[str] | None:
        return next((keys for prefix, keys in self.listings.items() if key.startswith(prefix)), None)


@cache
def _clients(process: int) -> tuple[threading.Lock, weakref.WeakKeyDictionary[Remote, Any]]:
    return threading.Lock(), weakref.WeakKeyDictionary()
