"""Keeps secrets out of stored files. A file has `${oc.env:NAME}` instead, which is looked up when it is read."""

import os
import re
from collections.abc import Callable
from typing import Any

from pipeline.errors import UserError

SECRET_NAME = re.compile(r"(?i)token(?![a-z])|secret|passw|credential|(api|access|private)_?key")
REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
URL_SECRETS = re.compile(r"(?<=://)\S*(?=@)|(?<=\?)\S+")  # a name and a password, or a query
MIN_SECRET_LENGTH = 6  # characters. A shorter value would also match within ordinary words.

_texts: dict[str, dict[str, str]] = {}  # for each config text that contains secrets: their values, by variable name


def keep_secret(text: str, variables: dict[str, str]) -> None:
    """Notes that a setting's text holds the values of these environment variables."""
    _texts[text] = variables


def hidden(values: Any, escape: Callable[[str], str] = str) -> Any:
    """Returns the values with each secret replaced by `${oc.env:NAME}`. `escape` is applied to all other text."""

    def hide(text: str) -> str:
        names = {escape(value): name for name, value in _texts.get(text, {}).items()}
        if not names:
            return escape(text)
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(longest_first, lambda match: f"${{oc.env:{names[match[0]]}}}", escape(text))

    return _map_texts(values, hide)


def revealed(values: Any) -> Any:
    """Undoes `hidden`."""

    def look_up(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise UserError(f"The environment variable {reference[1]} is not set, and its value is never stored.")
        return os.environ[reference[1]]

    return _map_texts(values, lambda text: REFERENCE.sub(look_up, text))


def redacted(values: Any) -> Any:
    """Removes secrets from messages, wherever they occur in the text. Unlike `hidden`, this cannot be undone."""

    def redact(text: str) -> str:
        for name, value in (pair for variables in _texts.values() for pair in variables.items()):
            text = text.replace(value, f"${{oc.env:{name}}}") if len(value) >= MIN_SECRET_LENGTH else text
        return re.sub(r"\w://\S+", lambda url: URL_SECRETS.sub("***", url[0]), text)

    return _map_texts(values, redact)


def _map_texts(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, dict):
        return {key: _map_texts(child, change) for key, child in node.items()}
    if isinstance(node, list | tuple):
        return [_map_texts(child, change) for child in node]
    return change(node) if isinstance(node, str) else node
