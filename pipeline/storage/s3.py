"""`s3://`, through boto3, which finds the credentials, the region and any other endpoint (`AWS_ENDPOINT_URL`)."""

from typing import Any

from pipeline.errors import missing_extra
from pipeline.storage.fetching import THREADS
from pipeline.storage.remote import NO_ANSWER, TIMEOUT, Answer, Remote
from pipeline.stores import Stat, StoredPath


def at(scheme: str, host: str, path: str) -> StoredPath:
    return StoredPath(S3(scheme, host), path)


class S3(Remote):
    credentials = "your AWS credentials (AWS_PROFILE, AWS_ACCESS_KEY_ID or ~/.aws)"

    def connect(self) -> Any:
        """Without credentials it reads public buckets."""
        try:
            import boto3
            from botocore import UNSIGNED
            from botocore.config import Config
        except ImportError:
            raise missing_extra("s3", "boto3") from None

        session = boto3.Session()
        config = Config(
            signature_version=None if session.get_credentials() else UNSIGNED,
            retries={"mode": "standard", "total_max_attempts": 3},  # within a listing, these repeat only the one page
            max_pool_connections=2 * THREADS,
            connect_timeout=TIMEOUT,
            read_timeout=TIMEOUT,
        )
        return session.client("s3", config=config)

    def request_list(self, prefix: str) -> dict[str, Stat]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.host, Prefix=prefix)
        return {each["Key"]: Stat(each["Size"], _version(each)) for page in pages for each in page.get("Contents", ())}

    def request_stat(self, key: str) -> Stat:
        found = self.client.head_object(Bucket=self.host, Key=key)
        return Stat(found["ContentLength"], _version(found))

    def request_bytes(self, key: str, start: int, stop: int) -> Answer:
        found = self.client.get_object(Bucket=self.host, Key=key, Range=f"bytes={start}-{stop - 1}")
        return Answer(found["Body"].read(), _version(found))

    def status(self, error: Exception) -> int | None:
        from botocore import exceptions as boto

        if isinstance(error, boto.ClientError):
            return error.response["ResponseMetadata"]["HTTPStatusCode"]
        if isinstance(error, boto.ConnectionError | boto.HTTPClientError | boto.IncompleteReadError):
            return NO_ANSWER
        return 400 if isinstance(error, boto.BotoCoreError) else None  # such as an unknown profile


def _version(found: dict[str, Any]) -> str:
    return found.get("ETag", "").strip('"')
