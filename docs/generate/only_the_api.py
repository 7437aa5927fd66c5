"""A contract for import-linter: these modules may import only what the API reference lists."""

import ast
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output

import pipeline
from docs.generate.api import PUBLIC
from docs.generate.building_blocks import BUILDING_BLOCKS


class OnlyTheApi(Contract):
    package = fields.StringField()

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        listed = {f"pipeline.{path}" for section in PUBLIC.values() for path in section}
        listed |= {f"pipeline.{module}.{name}" for module, names in BUILDING_BLOCKS.items() for name in names.split()}
        listed |= {f"pipeline.{module}.{name}" for name, module in pipeline._HOMES.items()}
        unlisted = [
            f"{module} imports {name}"
            for module in sorted(graph.find_descendants(self.package))
            for name in _imported_names(module)
            if name.startswith("pipeline.") and not name.startswith(self.package) and name not in listed
        ]
        return ContractCheck(kept=not unlisted, metadata={"unlisted": unlisted})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for line in check.metadata["unlisted"]:
            output.print_error(f"{line}, which docs/generate does not list.", bold=False)


def _imported_names(module: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(Path(find_spec(module).origin).read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
