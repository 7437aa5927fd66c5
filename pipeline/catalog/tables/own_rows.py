"""`data.rows=module:function`: a function of the user's reads the annotations, and yields a dict for each row."""

import inspect
import os
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.catalog.tables.sheet import Sheet, sheet_of
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath


def read_own_rows(name: str, annotations: AnyPath) -> Sheet:
    if not annotations.exists():
        raise UserError(f"data.annotations: {annotations} does not exist.")
    if os.getcwd() not in sys.path:  # as it is for `python train.py`, but not for an installed command
        sys.path.append(os.getcwd())
    try:
        rows = _function(name)(annotations)
        if rows is None:
            raise UserError(f"data.rows: {name} gave nothing. It should yield a dict for each row.")
        return sheet_of(name, [(f"{name}, row {number}", row) for number, row in enumerate(rows, 1)])
    except UserError:
        raise
    except Exception as error:
        user_frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        place = f"{user_frames[-1].filename}, line {user_frames[-1].lineno}" if user_frames else name
        raise UserError(f"data.rows: {place}: {type(error).__name__}: {str(error)[:200]}") from None


def module_of(name: str) -> str:
    return name.partition(":")[0].removeprefix("./").removesuffix(".py").replace("/", ".")


def _function(name: str) -> Callable[[AnyPath], Any]:
    """Imports the function. It must be the user's own, or a generator.

    A config may come from anyone, so it must not name just any function, such as one that runs a command.
    """
    module = module_of(name)
    attribute = name.partition(":")[2]
    if not attribute or not all(part.isidentifier() for part in module.split(".")):
        raise UserError(f"data.rows={name} should be module:function, such as my_rows:read for my_rows.py.")
    try:
        function = pkgutil.resolve_name(f"{module}:{attribute}")
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # it is one that the user's module imports
            raise
        raise UserError(
            f"data.rows={name}: there is no module {error.name}. Run the command in the folder that holds "
            f"{module.replace('.', '/')}.py, or add that folder to PYTHONPATH."
        ) from None
    is_allowed = inspect.isfunction(function) and _is_users(function.__code__.co_filename)
    if not is_allowed and not inspect.isgeneratorfunction(function):
        raise UserError(f"data.rows={name} must be a function of your own, or one that yields its rows.")
    return function


def _is_users(file: str) -> bool:
    libraries = [str(Path(__file__).parents[2]), sysconfig.get_path("stdlib")]
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return not (file.startswith("<frozen") or is_installed or any(map(Path(file).is_relative_to, libraries)))
