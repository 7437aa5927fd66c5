"""What a user is told: errors, which are shown as one message without a traceback, and diagnostics."""

import logging
from typing import NamedTuple


class Diagnostic(NamedTuple):
    """A message from a part's `diagnose` method, in whole sentences.

    A run logs it and keeps it in `run.json`. At the level `logging.ERROR`, the run stops before any work.
    """

    text: str
    level: int = logging.WARNING


class UserError(Exception):
    """An error that the user can fix. Its message gives the cause and the fix."""


class BadFile(UserError):
    """One file cannot be used. A dataset leaves it out, or replaces its clip, and records that."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(str(path), reason)
        self.path = str(path)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class TransientError(UserError):
    """A passing failure, such as a lock or a lack of memory or open files. The file is never recorded as bad."""


class MappingError(UserError):
    """A batch is not what its step must hold.

    Either a worker's batch differed from the plan, or `check_contract` got two different batches for one step.
    """


def brief(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:120]}"


def missing_extra(extra: str, package: str) -> UserError:
    """Returns the error that tells a user which extra to install."""
    return UserError(f'{package} is not installed. Run `pip install "clipline[{extra}]"`.')
