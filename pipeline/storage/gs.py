"""`gs://`, through Google's client, which finds the credentials and any other endpoint (`STORAGE_EMULATOR_HOST`)."""

from typing import Any

from pipeline.errors import BadFile, missing_extra
from pipeline.storage.base import Stat, StoredPath
from pipeline.storage.fetching import THREADS
from pipeline.storage.remote import NO_ANSWER, TIMEOUT, Answer, Remote


def at(scheme: str, host: str, path: str) -> StoredPath:
    return StoredPath(GoogleStorage(scheme, host), path)


class GoogleStorage(Remote):
    credentials = "your Google credentials (`gcloud auth application-default login` or GOOGLE_APPLICATION_CREDENTIALS)"

    def __init__(self, scheme: str, host: str) -> None:
        super().__init__(scheme, host)
        # Keys with gzip encoding, which have the wrong listed size and allow no range reads.
        self.gzipped: set[str] = set()

    def connect(self) -> Any:
        """Returns the bucket. Without credentials the client is anonymous, and can read public buckets."""
        try:
            from google.auth.exceptions import DefaultCredentialsError
            from google.cloud.storage import Client
        except ImportError:
            raise missing_extra("gs", "google-cloud-storage") from None
        try:
            client = Client(project=None)
            self.anonymous = False
        except DefaultCredentialsError:
            client = Client.create_anonymous_client()
            self.anonymous = True
        for adapter in client._http.adapters.values():  # the client has no setting for its pool size, which is 10
            adapter.init_poolmanager(connections=2, maxsize=2 * THREADS)
        return client.bucket(self.host)

    def _page(self, prefix: str, token: str | None) -> tuple[dict[str, Stat], str | None]:
        fields = "items(name,size,generation,contentEncoding),nextPageToken"
        blobs = self.client.list_blobs(prefix=prefix, page_token=token, fields=fields, timeout=TIMEOUT, retry=None)
        stats = {blob.name: self._stat_of(blob) for blob in next(blobs.pages)}
        return stats, blobs.next_page_token

    def request_stat(self, key: str) -> Stat | None:
        blob = self.client.get_blob(key, timeout=TIMEOUT, retry=None)
        return blob and self._stat_of(blob)

    def _stat_of(self, blob: Any) -> Stat:
        if blob.content_encoding == "gzip":
            self.gzipped.add(blob.name)
        return Stat(blob.size, str(blob.generation))

    def request_bytes(self, key: str, start: int, stop: int) -> Answer:
        version = self.known(key).version
        if key in self.gzipped:
            reason = "stored with Content-Encoding: gzip, so it cannot be read in place (upload it without -z or -Z)"
            raise BadFile(self.url(key), reason)
        options = {"raw_download": True, "checksum": None, "single_shot_download": True, "retry": None}
        content = self.client.blob(key).download_as_bytes(
            start=start, end=stop - 1, if_generation_match=int(version), timeout=TIMEOUT, **options
        )
        return Answer(content, version)

    def status(self, error: Exception) -> int | None:
        import requests
        import urllib3
        from google.api_core.exceptions import GoogleAPICallError, RetryError
        from google.auth.exceptions import GoogleAuthError, TransportError

        if isinstance(error, GoogleAPICallError):
            return int(error.code or NO_ANSWER)
        if isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError | TransportError | RetryError):
            return NO_ANSWER
        return 401 if isinstance(error, GoogleAuthError) else None

    def error_code(self, error: Exception) -> str:
        from google.api_core.exceptions import GoogleAPICallError

        if not isinstance(error, GoogleAPICallError):
            return type(error).__name__
        return next((detail.get("reason", "") for detail in error.errors if isinstance(detail, dict)), "")
