"""The annotation files of public datasets, as they are distributed. Videos may be flat or in class folders."""

import re
from pathlib import Path

from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.keys import refuse_table_keys
from pipeline.catalog.tables.files import annotation_files, read_lines
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath
from pipeline.storage.locations import Location

GAP = r'"?[\s,;]+"?'


class PublicDataset(Videos):
    annotations: Location  # the folder of the dataset's own lists, as published

    def folder(self) -> AnyPath:
        refuse_table_keys(self, "Use data=list, or leave the key out.")
        return super().folder()

    def _files(self, pattern: str, example: str, *, beside: bool = False) -> list[AnyPath]:
        """Finds the files called like `pattern` in the folder, or the one named. `beside` looks next to that."""
        place = self.annotations.parent if beside and self.annotations.is_file() else self.annotations
        files = annotation_files(place, [Path(example).suffix])
        if place.is_dir():
            files = [path for path in files if re.fullmatch(pattern, path.name, re.I)]
        if not files:
            raise UserError(f"{place} has no file like {example}. Point data.annotations at the dataset's own.")
        return files

    def _matches(self, path: AnyPath, pattern: str, example: str) -> list[tuple[str, re.Match[str]]]:
        """Matches every line, from the first that fits: what is above that one is a title."""
        matches = []
        for where, line in read_lines(path, self.encoding):
            if match := re.fullmatch(rf'"?{pattern}"?[\s,;]*', line.replace("\\", "/"), re.I):
                matches.append((where, match))
            elif matches:
                raise UserError(f'{where}: expected a line like "{example}", and found "{line[:80]}".')
        if not matches:
            raise UserError(f'{path} has no line like "{example}".')
        return matches
