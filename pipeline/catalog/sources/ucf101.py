"""`data=ucf101`."""

import re

from pydantic import PositiveInt

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.listing import file_finder
from pipeline.catalog.sources.public import GAP, PublicDataset
from pipeline.catalog.splitting import split_in_name
from pipeline.errors import UserError
from pipeline.records import Entry
from pipeline.storage.base import AnyPath


class UCF101(PublicDataset):
    """UCF101 as published, with the folder `ucfTrainTestlist` as `annotations`. Validation takes whole groups out of
    the training list, and the test list is the split `test`.
    Classes are numbered as in `classInd.txt`, but from 0.
    """

    flips_keep_labels = True
    split_number: PositiveInt = 1  # which of the three official splits to use: 1, 2 or 3

    reads_beside = "classInd"

    def listing(self, root: AnyPath) -> Listing:
        index = self._files(r"classInd\.txt", "classInd.txt", beside=True)[0]
        numbered = [(int(m[1]), m[2]) for _, m in self._matches(index, rf"(\d{{1,9}}){GAP}(\w+)", "1 ApplyEyeMakeup")]
        classes = {name.casefold(): name for _, name in sorted(numbered)}
        finder = file_finder(self.reader(), root)
        entries = []
        for path in self._files(rf"(train|test)list0*{self.split_number}\.txt", f"trainlist0{self.split_number}.txt"):
            split = split_in_name(path.stem)
            for where, match in self._matches(path, rf"(\w+)/(.+?\.\w+)(?:{GAP}\d+)?", "Archery/v_Archery_g01_c01.avi"):
                folder, name = match.groups()
                if not (label := classes.get(folder.casefold())):
                    raise UserError(f'{where}: "{folder}" is not a class in {index}.')
                group = re.sub(r"_c\d+\.\w+$", "", name.casefold())
                entries.append(Entry(finder.find(f"{folder}/{name}", name), label, split, group))
        return entries, list(classes.values())
