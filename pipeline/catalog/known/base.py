"""What stored runs, and the other datasets of a mix, say about a dataset's items."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import xxhash

from pipeline.catalog.known.footage import Footage

# For each path and first frame, the split of each item that begins there, with the digest of the item's values.
Places = Mapping[tuple[str, int], Sequence[tuple[str, str | None]]]


@dataclass(frozen=True, eq=False)
class Known:
    places: Places = field(default_factory=dict)  # a run's own splits, which are used in place of a made-up one
    classes: Sequence[str] = ()  # that run's
    # Whether the run began under an earlier release's rules. Its places then overrule the data's own splits too, and
    # nothing stops it that did not stop it then.
    as_begun: bool = False
    trained: Footage = field(default_factory=Footage)  # what the model's weights have learnt from already
    only_scores: bool = False  # whether nothing will be trained, so that such items are simply left out
    held_out: Mapping[str, Footage] = field(default_factory=dict)  # by the other datasets of a mix, for each split
    held_groups: Mapping[str, str] = field(default_factory=dict)  # the split of each group that those hold out

    def within(self, name: str) -> "Known":
        """For one dataset of a mix, whose paths have its name in front."""
        places = {
            (path.removeprefix(f"{name}/"), first): splits
            for (path, first), splits in self.places.items()
            if path.startswith(f"{name}/")
        }
        return replace(self, places=places)

    def digest(self) -> str:
        """Stands for all of it in the name of a saved catalog."""
        digest = xxhash.xxh3_128(ascii([self.classes, self.as_begun, self.only_scores]).encode())
        parts: list[Iterable[object]] = [
            self.places.items(),
            self.trained,
            self.held_groups.items(),
            *self.held_out.values(),
        ]
        for part in parts:
            digest.update(ascii(list(part)).encode())
        return digest.hexdigest()
