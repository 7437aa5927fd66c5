"""`data=mix` with `task=imitation`."""

import logging
from collections.abc import Collection

from pipeline.catalog.sources.mix import Mix
from pipeline.catalog.splits import Splits
from pipeline.domains.robots.meta import read_info
from pipeline.domains.robots.source import LeRobot, LeRobotKeys
from pipeline.errors import UserError

log = logging.getLogger(__name__)


class LeRobotMix(Mix, LeRobotKeys):
    """A mix whose `roots` are LeRobot datasets. They all get the keys of `data=lerobot`."""

    root_kind = LeRobot

    def load_afresh(self, splits: Collection[str], classes: list[str] | None, strict: bool) -> Splits:
        infos = {name: read_info(member.folder()) for name, member in self.members().items() if self.roots}
        cameras = [self.cameras or info.cameras for info in infos.values()]
        if any(names != cameras[0] for names in cameras):
            shared = ",".join(name for name in cameras[0] if all(name in names for names in cameras))
            fix = f"Choose those that all have: 'data.cameras=[{shared}]'" if shared else "Give them the same names"
            listed = "; ".join(f'"{name}" has {", ".join(names)}' for name, names in zip(infos, cameras))
            raise UserError(f"The datasets differ in their cameras, or in the order of those: {listed}. {fix}.")
        if len({info.fps for info in infos.values()}) > 1:
            rates = ", ".join(f'{info.fps:g} in "{name}"' for name, info in infos.items())
            log.warning(f"The datasets differ in their frames a second ({rates}), and so in how long an action lasts.")
        return super().load_afresh(splits, classes, strict)
