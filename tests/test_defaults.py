"""A default has its home on its class. YAML files repeat it so that `--cfg job` shows it, and may not drift."""

import re

import pytest
import yaml
from pydantic import TypeAdapter

from pipeline.app.keys import settings_class
from pipeline.app.project import CONF

# Files that are a variant of their class, and keys for which callers from YAML and from Python get different values.
OWN_VALUES = {
    "optimizer/adamw": {"weight_decay"},
    "optimizer/sgd": {"lr", "weight_decay"},
    "model/mlp": {"standardize"},
}


def own_keys(path):
    node = yaml.safe_load(path.read_text())
    shared = [
        yaml.safe_load((CONF / f"{name[1:]}.yaml").read_text())
        for name in node.get("defaults", [])
        if str(name).startswith("/shared/") and "@" not in name
    ]
    return {key: value for part in [*shared, node] for key, value in part.items()}


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(CONF.glob("*/*.yaml")) if path.parent.name != "experiment"],
    ids=lambda path: f"{path.parent.name}={path.stem}",
)
def test_a_yaml_file_agrees_with_its_class(path):
    node, different = own_keys(path), set()
    for part in [node, *(child for child in node.values() if isinstance(child, dict))]:
        for key, field in (kind.model_fields if (kind := settings_class(part)) else {}).items():
            if (
                key in part
                and key not in ("expects", "function")
                and not field.is_required()
                and not re.match(r"\?\?\?|\$\{", str(part[key]))
            ):
                value = TypeAdapter(field.rebuild_annotation()).validate_python(part[key])
                different |= set() if value == field.default else {key}
    assert different == OWN_VALUES.get(f"{path.parent.name}/{path.stem}", set())
