"""How one split's batches are made. A job gives one for training and one for validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.catalog.kept import with_numbers
from pipeline.loading.augment.base import Augment
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.base import Cache
from pipeline.loading.collate.base import Collate
from pipeline.loading.fields.base import Field
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.curricula.base import Curriculum, Grid
from pipeline.sampling.curricula.order import CurriculumOrder
from pipeline.sampling.order import Order
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.schedule import Schedule
from pipeline.training.world import World


@dataclass(frozen=True, kw_only=True)
class Batching:
    sampler: Sampler
    clip: Clip
    collate: Collate
    augment: Augment = field(default_factory=Augment)
    fields: Mapping[str, Field]
    cache: Cache
    batch_size: int
    seed: int
    steps_per_epoch: int | None
    drop_last: bool
    replace_damaged: bool
    number_columns: Sequence[str] = ()
    curriculum: Curriculum = field(default_factory=Curriculum)
    epochs: int = 1  # the length of the run, for the curriculum

    def for_validation(self, steps_per_epoch: int | None = None) -> "Batching":
        """Returns the variant for validation: fixed clips, no augmentation, no `drop_last` and no replaced clips."""
        return replace(
            self,
            sampler=self.sampler.validation(),
            clip=self.sampler.validation_clip(self.clip),
            collate=self.collate.validation(),
            augment=Augment(),
            curriculum=Curriculum(),
            fields={name: batch_field.validation() for name, batch_field in self.fields.items()},
            steps_per_epoch=steps_per_epoch,
            drop_last=False,
            replace_damaged=False,
        )

    def with_views(self, views: int, crops: int) -> "Batching":
        """Returns a variant that takes several views of each item, if the sampler and the collate function can."""
        collate = self.collate.with_crops(crops)
        repeats = crops if collate else 1
        sampler = self.sampler.with_views(views, repeats)
        if not sampler:
            return self
        batch_size = -(-self.batch_size // repeats) * repeats  # a clip's slot decides its crop
        return replace(self, sampler=sampler, collate=collate or self.collate, batch_size=batch_size)

    def builder(self, catalog: Catalog, world: World) -> BatchBuilder:
        reaches = [field.reach(self.clip) for field in self.fields.values()]
        schedule = Schedule(
            with_numbers(catalog, self.number_columns),
            self.sampler,
            self.clip,
            batch_size=self.batch_size,
            seed=self.seed,
            steps_per_epoch=self.steps_per_epoch,
            drop_last=self.drop_last,
            reach=[longer for longer in reaches if longer != self.clip],
            reshape=self._in_curriculum,
        )
        return BatchBuilder(
            schedule,
            self.collate,
            self.cache,
            fields=self.fields,
            augment=self.augment,
            rank=world.rank,
            world_size=world.size,
            replace_damaged=self.replace_damaged,
        )

    def _in_curriculum(self, order: Order) -> Order:
        assert order.pool.clip
        own = Grid(order.pool.clip.longest, self.collate.delivered_size, self.batch_size)
        phases = self.curriculum.phases(own, self.epochs * (self.steps_per_epoch or order.steps_per_pass))
        return CurriculumOrder(order, phases, own, self.epochs) if phases else order
