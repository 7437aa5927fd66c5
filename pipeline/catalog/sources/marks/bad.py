"""Counts and names the marks that cannot be used."""

import logging
from collections import defaultdict

from pipeline.catalog.reading import reading, stop_unless_begun
from pipeline.common.files import printable
from pipeline.errors import UserError

log = logging.getLogger(__name__)
OUTSIDE, NO_FRAME = "outside the picture", "for a frame that does not exist"
OTHER_UNIT = "in another unit than data.mark_unit"
NAMED = 3


class BadMarks:
    def __init__(self, most: float) -> None:
        self.most = most  # the share that may be bad
        self.total = 0  # of all marks, good or bad
        self.found: dict[str, list[str]] = defaultdict(list)  # the marks of each reason

    def add(self, reason: str, path: str, where: str, what: str) -> None:
        self.found[reason].append(f"{where} ({what})")
        reading().leave_out(path, f"{what}: {reason}", where)

    def announce(self, fixes: dict[str, str]) -> None:
        """Where most marks have one fault, the table is being misread."""
        for reason, marks in self.found.items():
            text = f"{len(marks):,} of {self.total:,} marks are {reason}, such as {'; '.join(marks[:NAMED])}."
            if len(marks) > self.total / 2:
                raise UserError(printable(f"{text} {fixes.get(reason, '')}".strip()))
            if len(marks) > self.most * self.total + 1e-9:
                limit = f"To go on without them, raise data.max_bad_fraction (now {self.most:g})."
                stop_unless_begun(printable(" ".join(filter(None, [text, fixes.get(reason), limit]))))
            log.warning(printable(f"{text} They are left out, and a run's excluded.jsonl names them all."))
