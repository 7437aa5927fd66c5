"""`gs://`, through Google's client, which finds the credentials and any other endpoint (`STORAGE_EMULATOR_HOST`)."""

from typing import Any

from pipeline.errors import missing_extra
from pipeline.storage.remote import NO_ANSWER, TIMEOUT, Answer, Remote
from pipeline.stores import Stat, StoredPath


def at(scheme: str, host: str, path: str) -> StoredPath:
    return StoredPath(GoogleStorage(scheme, host), path)


class GoogleStorage(Remote):
    credentials = "your Google credentials (`gcloud auth application-default login` or GOOGLE_APPLICATION_CREDENTIALS)"

    def connect(self) -> Any:
        """Without credentials it reads public buckets."""
        try:
            from google.auth.exceptions import DefaultCredentialsError
            from google.cloud.storage import Client
        except ImportError:
            raise missing_extra("gs", "google-cloud-storage") from None
        try:
            return Client(project=None).bucket(self.host)
        except DefaultCredentialsError:
            return Client.create_anonymous_client().bucket(self.host)

    def request_list(self, prefix: str) -> dict[str, Stat]:
        fields = "items(name,size,generation),nextPageToken"
        blobs = self.client.list_blobs(prefix=prefix, fields=fields, timeout=TIMEOUT)
        return {blob.name: Stat(blob.size, str(blob.generation)) for blob in blobs}

    def request_stat(self, key: str) -> Stat | None:
        blob = self.client.get_blob(key, timeout=TIMEOUT, retry=None)
        return blob and Stat(blob.size, str(blob.generation))

    def request_bytes(self, key: str, start: int, stop: int) -> Answer:
        version = self.known(key).version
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
