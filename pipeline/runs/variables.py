"""Notices when a hidden environment variable changes between a run's starts.

Its value is not stored, but may be an ordinary setting, so the run keeps a slow, salted digest of it.
"""

import hashlib
import os
from typing import Any

from pipeline.common.secrets import REFERENCE, SECRET_NAME
from pipeline.errors import UserError
from pipeline.runs.folder import Run
from pipeline.runs.identity import flat_settings


def variable_digests(config: dict[str, Any]) -> dict[str, str]:
    """Returns the digest of each variable that a stored config refers to, and that may be an ordinary setting."""
    return {name: _digest(name, os.urandom(16).hex()) for name in _setting_variables(config)}


def changed_variables(run: Run, config: dict[str, Any]) -> list[str]:
    """Names the variables in a config that have another value than they had for the run."""
    recorded = run.read_record().get("variables", {})
    names = [name for name in _setting_variables(config) if name in recorded]
    return [name for name in names if _digest(name, recorded[name].partition(":")[0]) != recorded[name]]


def require_same_variables(run: Run, config: dict[str, Any]) -> None:
    if changed := changed_variables(run, config):
        raise UserError(
            f"The environment variable {changed[0]} had another value for {run}. Set it back. If it is a secret that "
            "may change, give the key a variable with TOKEN or SECRET in its name."
        )


def _setting_variables(config: dict[str, Any]) -> list[str]:
    """Returns the variables that may change a result. Those of callbacks and known secrets cannot, so are left out."""
    names = set()
    for key, value in flat_settings(config).items():
        if not key.startswith("callbacks.") and not SECRET_NAME.search(key):
            names.update(REFERENCE.findall(str(value)))
    return sorted(name for name in names if name in os.environ and not SECRET_NAME.search(name))


def _digest(name: str, salt: str) -> str:
    digest = hashlib.scrypt(os.fsencode(os.environ[name]), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16)
    return f"{salt}:{digest.hex()}"
