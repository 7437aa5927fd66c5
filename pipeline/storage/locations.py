"""`Location` is the type of a key that takes a path or a URL."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from pipeline.errors import UserError
from pipeline.storage.base import AnyPath, StoredPath

URL = re.compile(r"([a-z][a-z0-9]+)://([^/]*)/?(.*)", re.IGNORECASE)
MODULES = {"http": "web", "https": "web", "s3": "s3", "gs": "gs"}  # each has `at(scheme, host, path)`


def locate(value: object) -> AnyPath:
    """Returns an absolute `Path`, or a `StoredPath` for a URL. It opens nothing."""
    if isinstance(value, StoredPath):
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError("input is not a valid path or URL")
    text = os.fspath(value)
    if not (url := URL.fullmatch(text)):
        return Path(text).expanduser().absolute()
    refuse_secrets(text)
    scheme, host, path = url[1].lower(), url[2], url[3].strip("/")
    if scheme not in MODULES or not host:
        raise ValueError(f"a URL needs a host or bucket after one of {', '.join(f'{name}://' for name in MODULES)}")
    return import_module(f"{__package__}.{MODULES[scheme]}").at(scheme, host, path)


def refuse_secrets(text: str) -> None:
    """Raises if a URL holds a password or a signature, because a run stores its config. The error omits the URL."""
    if re.search(r"://([^/]*@|[^/]*:(?!\d*(/|$))[^@]*@|.*\?)", text):
        raise UserError(
            'A URL for data cannot hold a name and password, or a "?" with a token, because runs record it. Put '
            "them where the store's own tools look: ~/.netrc, ~/.aws/credentials or GOOGLE_APPLICATION_CREDENTIALS."
        )


Location = Annotated[AnyPath, PlainValidator(locate), PlainSerializer(str, when_used="json")]
