"""The annotation files of public datasets, as they are distributed. Videos may be flat or in class folders."""

import re
from pathlib import Path
from typing import Any

import orjson
from pydantic import PositiveInt

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.catalog.tables.base import annotation_files, make_table, read_lines, read_sheet, read_text
from pipeline.catalog.tables.cells import parse_seconds
from pipeline.errors import UserError
from pipeline.records import Entry
from pipeline.storage.base import AnyPath
from pipeline.storage.locations import Location

GAP = r'"?[\s,;]+"?'


class PublicDataset(Videos):
    annotations: Location

    def folder(self) -> AnyPath:
        self.refuse_table_keys("Use data=list, or leave the key out.")
        return super().folder()

    def _files(self, pattern: str, example: str, *, beside: bool = False) -> list[AnyPath]:
        """The files called like `pattern` in the folder, or the one file named. `beside` looks next to that one."""
        place = self.annotations.parent if beside and self.annotations.is_file() else self.annotations
        files = annotation_files(place, [Path(example).suffix])
        if place.is_dir() and not (files := [path for path in files if re.fullmatch(pattern, path.name, re.I)]):
            raise UserError(f"{place} has no file like {example}. Point data.annotations at the dataset's own.")
        return files

    def _matches(self, path: AnyPath, pattern: str, example: str) -> list[tuple[str, re.Match[str]]]:
        """Every line, from the first that matches: what is above that one is a title."""
        matches = []
        for where, line in read_lines(path, self.encoding):
            if match := re.fullmatch(rf'"?{pattern}"?[\s,;]*', line.replace("\\", "/"), re.I):
                matches.append((where, match))
            elif matches:
                raise UserError(f'{where}: expected a line like "{example}", and found "{line[:80]}".')
        if not matches:
            raise UserError(f'{path} has no line like "{example}".')
        return matches


class UCF101(PublicDataset):
    """The test list serves as validation. Classes are numbered as in classInd.txt, but from 0."""

    split_number: PositiveInt = 1

    def listing(self, root: AnyPath) -> Listing:
        index = self._files(r"classInd\.txt", "classInd.txt", beside=True)[0]
        numbered = [(int(m[1]), m[2]) for _, m in self._matches(index, rf"(\d{{1,9}}){GAP}(\w+)", "1 ApplyEyeMakeup")]
        classes = {name.casefold(): name for _, name in sorted(numbered)}
        finder, entries = self.finder(root), []
        for path in self._files(rf"(train|test)list0*{self.split_number}\.txt", f"trainlist0{self.split_number}.txt"):
            split = "val" if split_in_name(path.stem) == "test" else "train"
            for where, match in self._matches(path, rf"(\w+)/(.+?\.\w+)(?:{GAP}\d+)?", "Archery/v_Archery_g01_c01.avi"):
                folder, name = match.groups()
                if not (label := classes.get(folder.casefold())):
                    raise UserError(f'{where}: "{folder}" is not a class in {index}.')
                group = re.sub(r"_c\d+\.\w+$", "", name.casefold())
                entries.append(Entry(finder.find(f"{folder}/{name}", name), label, split, group))
        return entries, list(classes.values())


class HMDB51(PublicDataset):
    """A list for each class, whose numbers mean train (1), test (2, which serves as validation) or unused (0)."""

    split_number: PositiveInt = 1

    def listing(self, root: AnyPath) -> Listing:
        finder, entries = self.finder(root), []
        for path in self._files(rf".+_test_split{self.split_number}\.txt", f"wave_test_split{self.split_number}.txt"):
            label = re.sub(r"_test_split\d+$", "", path.stem, flags=re.I)
            for _, match in self._matches(path, rf"(.+?\.\w+){GAP}([012])", "name.avi 1"):
                name, number = match.groups()
                if split := {"1": "train", "2": "val"}.get(number):
                    group = name.rpartition(f"_{label}_")[0] or name  # the film or upload that the clip is from
                    entries.append(Entry(finder.find(f"{label}/{name}", name), label, split, group))
        return entries, None


class Kinetics(PublicDataset):
    """The files are trimmed already, so the times only serve to find them.

    CVDF ships sound copies of its corrupt files in replacement/, and links to all files in videos/.
    """

    def listing(self, root: AnyPath) -> Listing:
        columns = {"id": ["youtubeid"], "label": ["label"], "start": ["timestart"], "end": ["timeend"]}
        columns["split"] = ["split"]
        finder, entries = self.finder(root), []
        for path in self._files(r".*(train|val|test).*", "train.csv"):
            sheet = read_sheet(path, self.encoding, columns)
            table = sheet and make_table(sheet, columns, finder.has)
            if not table or not {"start", "end"} <= table.columns.keys():
                raise UserError(f"{path} has no header with youtube_id, time_start and time_end. Try data=list.")
            for where, cells, _ in table.rows:
                video, label = cells["id"], " ".join(cells.get("label", "").lower().split())
                if not video:
                    raise UserError(f"{where}: the youtube_id is empty. Fill it in, or delete the row.")
                start, end = (int(parse_seconds(cells[name], where) or 0) for name in ("start", "end"))
                split = SPLITS.get(cells.get("split", "").lower()) or split_in_name(path.stem)
                names = [f"{video}_{start:06}_{end:06}.mp4", f"{video}.mp4"]
                found = finder.find(*names, prefer=["replacement", split or "train"])
                entries.append(Entry(found, label or None, split, video))
        return entries, None


class SomethingSomething(PublicDataset):
    """A video's class is its template without the square brackets, numbered as in labels.json."""

    def listing(self, root: AnyPath) -> Listing:
        index = self._files(r".*labels.*", "labels.json", beside=True)[0]
        try:
            numbers = {name: int(number) for name, number in self._json(index).items()}
        except (AttributeError, TypeError, ValueError):
            raise UserError(f'{index} should map each class to its number: {{"Holding something": "16"}}.') from None
        finder, entries = self.finder(root), []
        answers = self._answers(index.parent)
        for path in self._files(r"(?!.*labels).*(train|val|test).*", "train.json"):
            videos = self._json(path)
            if not isinstance(videos, list) or not all(isinstance(video, dict) and "id" in video for video in videos):
                raise UserError(f'{path} should be a list of videos, each with an "id" and a "template".')
            for video in videos:
                template = video.get("template") or answers.get(str(video["id"]), "")
                label = re.sub(r"[\[\]]", "", str(template)).strip() or None
                if label and label not in numbers:
                    raise UserError(f'{path}: the template of video {video["id"]}, "{label}", is not in {index}.')
                entries.append(Entry(finder.find(f"{video['id']}.webm"), label, split_in_name(path.stem)))
        return entries, sorted(numbers, key=numbers.__getitem__)

    def _answers(self, folder: AnyPath) -> dict[str, str]:
        """The test videos' templates, which come in a file of their own, by id."""
        answers: dict[str, str] = {}
        for path in annotation_files(folder, [".csv"]):
            if re.fullmatch(r"[^.].*answers.*\.csv", path.name, re.IGNORECASE):
                matches = self._matches(path, rf"(\d+){GAP}(.+?)", "1420;Throwing something")
                answers |= {match[1]: match[2] for _, match in matches}
        return answers

    def _json(self, path: AnyPath) -> Any:
        try:
            return orjson.loads(read_text(path, self.encoding))
        except orjson.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}).") from None
