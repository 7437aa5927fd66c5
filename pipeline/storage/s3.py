"""`s3://`, through boto3, which finds the credentials, the region and any other endpoint (`AWS_ENDPOINT_URL`)."""

from typing import Any

from pipeline.errors import missing_extra
from pipeline.storage.base import Stat, StoredPath
from pipeline.storage.fetching import THREADS
from pipeline.storage.remote import NO_ANSWER, TIMEOUT, Answer, Remote

# The minimum timeout and attempts for getting the credentials of a machine's IAM role, once a request was refused. By
# default boto3 tries once for a second, which is too short on a busy machine.
ROLE_LOOKUP_MINIMUMS = {"metadata_service_timeout": 5, "metadata_service_num_attempts": 2}


def at(scheme: str, host: str, path: str) -> StoredPath:
    return StoredPath(S3(scheme, host), path)


class S3(Remote):
    credentials = "your AWS credentials (AWS_PROFILE, AWS_ACCESS_KEY_ID or ~/.aws)"

    def connect(self) -> Any:
        """Returns a client, which is anonymous and reads public buckets if no credentials are found.

        It waits longer for an IAM role only after a refusal, so that users of public buckets are not delayed.
        """
        try:
            import boto3
            import botocore.session
            from botocore import UNSIGNED
            from botocore.config import Config
        except ImportError:
            raise missing_extra("s3", "boto3") from None

        settings = botocore.session.get_session()
        if self.refused:
            for name, least in ROLE_LOOKUP_MINIMUMS.items():
                settings.set_config_variable(name, max(settings.get_config_variable(name), least))
        session = boto3.Session(botocore_session=settings)
        self.anonymous = session.get_credentials() is None
        config = Config(
            signature_version=UNSIGNED if self.anonymous else None,
            retries={"mode": "standard", "total_max_attempts": 1},  # `retried` repeats a request
            max_pool_connections=2 * THREADS,
            connect_timeout=TIMEOUT,
            read_timeout=TIMEOUT,
        )
        return session.client("s3", config=config)

    def _page(self, prefix: str, token: str | None) -> tuple[dict[str, Stat], str | None]:
        options = {"ContinuationToken": token} if token else {}
        page = self.client.list_objects_v2(Bucket=self.host, Prefix=prefix, **options)
        stats = {entry["Key"]: Stat(entry["Size"], _version(entry)) for entry in page.get("Contents", ())}
        return stats, page.get("NextContinuationToken")

    def request_stat(self, key: str) -> Stat:
        response = self.client.head_object(Bucket=self.host, Key=key)
        return Stat(response["ContentLength"], _version(response))

    def request_bytes(self, key: str, start: int, stop: int) -> Answer:
        response = self.client.get_object(Bucket=self.host, Key=key, Range=f"bytes={start}-{stop - 1}")
        return Answer(response["Body"].read(), _version(response))

    def status(self, error: Exception) -> int | None:
        from botocore import exceptions as boto

        if isinstance(error, boto.ClientError):
            return error.response["ResponseMetadata"]["HTTPStatusCode"]
        if isinstance(error, boto.ConnectionError | boto.HTTPClientError | boto.IncompleteReadError):
            return NO_ANSWER
        return 400 if isinstance(error, boto.BotoCoreError) else None  # such as an unknown profile

    def error_code(self, error: Exception) -> str:
        from botocore.exceptions import ClientError

        if not isinstance(error, ClientError):
            return type(error).__name__
        code = error.response.get("Error", {}).get("Code") or ""
        return code if code.isidentifier() else ""  # an answer to HEAD has only its status


def _version(response: dict[str, Any]) -> str:
    return response.get("ETag", "").strip('"')
