"""`data=ssv2`: Something-Something v2."""

import re
from typing import Any

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.listing import file_finder
from pipeline.catalog.sources.public import GAP, PublicDataset
from pipeline.catalog.splitting import split_in_name
from pipeline.catalog.tables.files import annotation_files, parse_json, read_text
from pipeline.errors import UserError
from pipeline.records import Entry
from pipeline.storage.base import AnyPath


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
        """The test videos' templates, which come in a file of their own, by id."""
        answers: dict[str, str] = {}
        for path in annotation_files(folder, [".csv"]):
            if re.fullmatch(r"[^.].*answers.*\.csv", path.name, re.IGNORECASE):
                matches = self._matches(path, rf"(\d+){GAP}(.+?)", "1420;Throwing something")
                answers |= {match[1]: match[2] for _, match in matches}
        return answers

    def _json(self, path: AnyPath) -> Any:
        return parse_json(read_text(path, self.encoding), path)
