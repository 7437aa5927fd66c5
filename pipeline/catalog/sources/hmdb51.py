"""`data=hmdb51`."""

import re

from pydantic import PositiveInt

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.listing import file_finder
from pipeline.catalog.sources.public import GAP, PublicDataset
from pipeline.records import Entry
from pipeline.storage.base import AnyPath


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
