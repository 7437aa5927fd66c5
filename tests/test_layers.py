import ast

import pipeline
from tests.helpers import REPOSITORY

LAYERS = [
    "storage",
    "video",
    "images",
    "arrays",
    "catalog",
    "sampling",
    "loading",
    "mappings",
    "training",
    "callbacks",
    "timeline",
    "reporting",
    "app",
]
ONLY_IN = {"av": "video", "hydra": "app", "omegaconf": "app", "netCDF4": "arrays"}
ONLY_IN |= {"simplejpeg": "images", "requests": "storage", "boto3": "storage", "google": "storage"}


def imports():
    """(layer, imported module) pairs. The modules at the top of the package are in no layer."""
    for path in (REPOSITORY / "pipeline").rglob("*.py"):
        if path.parent.name == "pipeline" and path.name.startswith("__"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for each in node.names:
                    yield path.relative_to(REPOSITORY / "pipeline").parts[0], f"{module}{each.name}".split(".")


def test_imports_point_only_up_the_list():
    def level(name):
        return LAYERS.index(name) if name in LAYERS else -1

    assert not [(layer, name) for layer, name in imports() if name[0] == "pipeline" and level(name[1]) > level(layer)]


def test_libraries_stay_in_their_layers():
    assert not [(layer, name) for layer, name in imports() if ONLY_IN.get(name[0], layer) != layer]
    assert ("sampling", "torch") not in [(layer, name[0]) for layer, name in imports()]


def test_every_public_name_exists():
    assert [getattr(pipeline, name).__name__ for name in pipeline.__all__] == pipeline.__all__
