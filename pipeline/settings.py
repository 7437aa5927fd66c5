"""The base of everything that a YAML file names as its `_target_`."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Share = Annotated[float, Field(ge=0, le=1)]  # a number from 0 to 1


class Settings(BaseModel):
    """Immutable, keyword-only options whose annotations are checked on construction."""

    free_on_resume: ClassVar[tuple[str, ...]] = ()  # keys that may change on a resume, unlike the rest of their group

    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


def describe_invalid(error: ValidationError, prefix: str = "") -> str:
    """Describes the first validation error, as in "clip.frames=0: input should be greater than 0."."""
    fault = error.errors()[0]
    key = (prefix + ".".join(map(str, fault["loc"][:1]))).rstrip(".")
    if fault["type"] in ("extra_forbidden", "missing"):
        return f"{key} is not set." if fault["type"] == "missing" else f"There is no key {key} with these choices."
    if fault["type"] == "none_required":
        return f"{key}={fault['input']} does not work with this choice of {key.partition('.')[0]}. Leave the key out."
    message = fault["msg"].removeprefix("Value error, ")
    value = f"={fault['input']}" if fault["loc"] else ""
    return f"{key}{value}: {message[0].lower()}{message[1:]}."


def escaped(values: Any) -> Any:
    """Escapes `${` in all texts. OmegaConf would otherwise read the ${x} in a folder's name as a reference to x."""
    if isinstance(values, dict):
        return {key: escaped(value) for key, value in values.items()}
    if isinstance(values, list):
        return list(map(escaped, values))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", values) if isinstance(values, str) else values
