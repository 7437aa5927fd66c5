"""`data=kinetics`."""

from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.listing import file_finder
from pipeline.catalog.sources.public import PublicDataset
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.catalog.tables.base import make_table
from pipeline.catalog.tables.cells import parse_seconds
from pipeline.catalog.tables.formats import read_sheet
from pipeline.catalog.tables.header import Expected
from pipeline.errors import UserError
from pipeline.records import Entry
from pipeline.storage.base import AnyPath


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
                found = finder.find(*names, prefer=["replacement", split or "train"])
                entries.append(Entry(found, label or None, split, video))
        return entries, None
