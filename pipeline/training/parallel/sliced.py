"""Networks whose tensors FSDP2 slices along their first axis."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard

from pipeline.common.processes import keep_freed_memory
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.runs import shards
from pipeline.runs.folder import Run
from pipeline.training.parallel.base import Spread, T
from pipeline.training.parallel.slice_saver import SliceSaver
from pipeline.training.world import World


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    """Yields the tensors that will get a gradient from this loss."""
    waiting: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if hasattr(node, "variable"):
            yield node.variable
        earlier = {each for each, _ in node.next_functions if each} - seen
        seen |= earlier
        waiting += earlier


class Sliced(Spread):
    is_sliced = True

    def __init__(
        self,
        networks: Mapping[str, nn.Module],
        world: World,
        device: torch.device,
        blocks: list[nn.Module],
        *,
        overlap_saving: bool,
    ) -> None:
        self.blocks: list[Any] = blocks
        self.mesh = init_device_mesh(device.type, (world.size,))
        self.saver = SliceSaver(world, device, overlaps=overlap_saving)
        self.names: dict[int, str] = {}  # of the gathered parameters, by their ids
        super().__init__(networks, world, device)

    def place(self) -> None:
        if name := next((name for name, weight in self.bundle.networks.named_parameters() if not weight.ndim), None):
            raise UserError(f"parallel=fsdp cannot slice {name}. Give it the shape [1], or use parallel=ddp.")
        keep_freed_memory(largest=2**20)  # gathered blocks come and go, and would leave holes all over the heap
        for module in [*self.blocks, self.bundle]:  # this moves one block at a time to the device
            fully_shard(module, mesh=self.mesh, reshard_after_forward=True)
        paths = {module: path for path, module in self.bundle.named_modules()}
        for module in [*self.blocks, self.bundle]:
            module.register_forward_pre_hook(torch.compiler.disable(partial(self._note_names, paths[module])))

    def _note_names(self, path: str, module: nn.Module, arguments: Any) -> None:
        self.names |= {id(weight): name.removeprefix("networks.") for name, weight in module.named_parameters(path)}

    def fillers(self, batch: Batch, parts: int, *, training: bool) -> list[Batch]:
        """Every pass gathers weights from all ranks. A filler is a real clip, as a blank one may skip blocks."""
        counts = self.world.gather(parts)
        if min(counts) == max(counts):
            return []
        lender = counts.index(max(counts))
        clip = self.world.gather(batch.first_clip() if self.world.rank == lender else None)[lender]
        return [copy.copy(clip) for _ in range(max(counts) - parts) if clip]

    def train(self, work: Callable[[], T]) -> T:
        """Raises unless all ranks have used the same parameters. FSDP would add up the gradients of different ones."""
        self.names = {}
        values: Any = self.bundle(work)
        used = {self.names.get(id(leaf), "") for leaf in _leaves(values["loss"])} if "loss" in values else set()
        of_ranks = self.world.gather(used - {""})
        if uneven := set.union(*of_ranks) - set.intersection(*of_ranks):
            raise UserError(
                f"Only some ranks used {min(uneven)} in this step, which parallel=fsdp cannot take. Run that part on "
                "every batch, and multiply its output by 0 where it does not apply, or use parallel=ddp."
            )
        return values

    def evaluate(self, work: Callable[[], T], *, irregular: bool = False) -> T:
        gathered = self.blocks if irregular else []
        for block in gathered:
            block.set_reshard_after_forward(False, recurse=False)

        def with_blocks() -> T:
            for block in gathered:
                block.unshard()
            return work()

        result = self.bundle(with_blocks)
        for block in gathered:
            block.set_reshard_after_forward(True, recurse=False)
            block.reshard()
        return result

    def restored(self, stored: Any, like: Tensor | None = None) -> Any:
        if isinstance(stored, DTensor):
            return stored
        has_slices = isinstance(stored, shards.Sharded) if like is None else isinstance(like, DTensor)
        if not has_slices:
            return stored.clone() if isinstance(stored, Tensor) else shards.whole(stored)  # lets go of the mapped file
        rows = -(-stored.shape[0] // self.world.size)
        own = stored[self.world.rank * rows : (self.world.rank + 1) * rows].to(self.device, copy=True).contiguous()
        stride = torch.empty(stored.shape, device="meta").stride()
        return DTensor.from_local(own, self.mesh, [Shard(0)], shape=stored.shape, stride=stride)

    def save(self, run: Run, name: str, state: dict[str, Any]) -> None:
        self.bundle.zero_grad()  # which makes room for the copies
        self.saver.save(run, name, state)

    def finish_saving(self) -> None:
        self.saver.finish_saving()
