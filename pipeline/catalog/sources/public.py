"""Public datasets, read from their annotation files as published: `data=hmdb51`, `kinetics` and `ssv2`.

Their videos may lie in one folder, or in a folder for each class.
"""

import re
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.keys import refuse_table_keys
from pipeline.catalog.sources.listing import file_finder
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.catalog.tables.base import make_table
from pipeline.catalog.tables.cells import parse_seconds
from pipeline.catalog.tables.files import annotation_files, parse_json, read_lines, read_text
from pipeline.catalog.tables.formats import read_sheet
from pipeline.catalog.tables.header import Expected
from pipeline.errors import UserError
from pipeline.records import Entry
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
        """Matches each line against the pattern. Lines above the first match are a title, and later ones must match."""
        matches = []
        for where, line in read_lines(path, self.encoding):
            if match := re.fullmatch(rf'"?{pattern}"?[\s,;]*', line.replace("\\", "/"), re.I):
                matches.append((where, match))
            elif matches:
                raise UserError(f'{where}: expected a line like "{example}", and found "{line[:80]}".')
        if not matches:
            raise UserError(f'{path} has no line like "{example}".')
        return matches


class HMDB51(PublicDataset):
    """HMDB51 as published, with the folder `testTrainMulti_7030_splits` as `annotations`. Validation is taken out of
    the training videos, and the test videos are the split `test`.

    There is a list for each class, whose numbers mean train (1), test (2) or unused (0).
    """

    flips_keep_labels = True
    split_number: PositiveInt = 1  # which of the three official splits to use: 1, 2 or 3

    def listing(self, root: AnyPath) -> Listing:
        finder = file_finder(self.reader(), root)
        entries = []
        for path in self._files(rf".+_test_split{self.split_number}\.txt", f"wave_test_split{self.split_number}.txt"):
            label = re.sub(r"_test_split\d+$", "", path.stem, flags=re.I)
            for _, match in self._matches(path, rf"(.+?\.\w+){GAP}([012])", "name.avi 1"):
                name, number = match.groups()
                if split := {"1": "train", "2": "test"}.get(number):
                    # Validation takes whole films. The published lists have some on both sides, and stay as they are.
                    film = name.rpartition(f"_{label}_")[0] or name
                    group = film if split == "train" else None
                    entries.append(Entry(finder.find(f"{label}/{name}", name), label, split, group))
        return entries, None


class Kinetics(PublicDataset):
    """Kinetics, with the folder of `train.csv` and `val.csv` as `annotations`. The files are trimmed already, lie in
    any folders, and are named `{id}_{start:06}_{end:06}.mp4` or `{id}.mp4`. CVDF's download works as it is: its sound
    copies in `replacement/` are preferred, and its links in `videos/` are not taken for second copies.
    """

    flips_keep_labels = True

    def listing(self, root: AnyPath) -> Listing:
        columns = {"id": ["youtubeid"], "label": ["label"], "start": ["timestart"], "end": ["timeend"]}
        columns["split"] = ["split"]
        finder = file_finder(self.reader(), root)
        entries = []
        for path in self._files(r".*(train|val|test).*", "train.csv"):
            sheet = read_sheet(path, self.encoding, Expected(columns))
            table = None if sheet is None else make_table(sheet, columns, finder.has)
            if not table or not {"start", "end"} <= table.columns.keys():
                raise UserError(f"{path} has no header with youtube_id, time_start and time_end. Try data=list.")
            for where, cells, *_ in table.rows:
                video = cells["id"]
                label = " ".join(cells.get("label", "").lower().split())
                if not video:
                    raise UserError(f"{where}: the youtube_id is empty. Fill it in, or delete the row.")
                start, end = (int(parse_seconds(cells[name], where) or 0) for name in ("start", "end"))
                split = SPLITS.get(cells.get("split", "").lower()) or split_in_name(path.stem)
                names = [f"{video}_{start:06}_{end:06}.mp4", f"{video}.mp4"]
                video_path = finder.find(*names, prefer=["replacement", split or "train"])
                entries.append(Entry(video_path, label or None, split, video))
        return entries, None


class SomethingSomething(PublicDataset):
    """Something-Something v2, with the folder of `labels.json`, `train.json` and `validation.json` as `annotations`. A
    `test-answers.csv` there labels the test videos. With `collate.flip=true`, a flip swaps the left and right classes.

    A video's class is its template without the square brackets, numbered as in labels.json.
    """

    reads_beside = "labels|answers"

    def listing(self, root: AnyPath) -> Listing:
        index = self._files(r".*labels.*", "labels.json", beside=True)[0]
        try:
            numbers = {name: int(number) for name, number in self._json(index).items()}
        except (AttributeError, TypeError, ValueError):
            raise UserError(f'{index} should map each class to its number: {{"Holding something": "16"}}.') from None
        finder = file_finder(self.reader(), root)
        entries = []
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
        """Returns the test videos' templates by id. They come in a file of their own."""
        answers: dict[str, str] = {}
        for path in annotation_files(folder, [".csv"]):
            if re.fullmatch(r"[^.].*answers.*\.csv", path.name, re.IGNORECASE):
                matches = self._matches(path, rf"(\d+){GAP}(.+?)", "1420;Throwing something")
                answers |= {match[1]: match[2] for _, match in matches}
        return answers

    def _json(self, path: AnyPath) -> Any:
        return parse_json(read_text(path, self.encoding), path)
