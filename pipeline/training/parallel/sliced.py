"""Networks whose tensors FSDP2 slices along their first axis, and the saving of those slices.

A save first writes the slices into a new folder, and then the checkpoint's small file, which names that folder. So a
kill at any moment leaves the earlier checkpoints whole.
"""

import copy
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard

from pipeline.common.full_disk import writing
from pipeline.common.processes import keep_freed_memory
from pipeline.common.trees import mapped
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.runs import checkpoints, shards
from pipeline.runs.folder import Run
from pipeline.training.parallel.base import Spread, T
from pipeline.training.world import GLOO_TIMEOUT, World


@cache
def _saving_group() -> Any:
    """Returns a group of its own for the thread that saves. The jobs of a sweep share it."""
    return dist.new_group(backend="gloo", timeout=GLOO_TIMEOUT)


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
        self.overlap_saving = overlap_saving
        self.mesh = init_device_mesh(device.type, (world.size,))
        self.group = _saving_group()
        self.thread = ThreadPoolExecutor(1)
        self.saving: list[Future[None]] = []
        self.written: tuple[Any, Future[dict[str, Any]]] | None = None  # the latest position, and its state
        super().__init__(networks, world, device)

    def place(self) -> None:
        if name := next((name for name, weight in self.bundle.networks.named_parameters() if not weight.ndim), None):
            raise UserError(f"parallel=fsdp cannot slice {name}. Give it the shape [1], or use parallel=ddp.")
        keep_freed_memory(largest=2**20)  # gathered blocks come and go, and would leave holes all over the heap
        for module in [*self.blocks, self.bundle]:  # this moves one block at a time to the device
            fully_shard(module, mesh=self.mesh, reshard_after_forward=True)

    def fillers(self, batch: Batch, parts: int, *, training: bool) -> list[Batch]:
        """Every pass gathers weights from all ranks. A filler is a real clip, as a blank one may skip blocks."""
        counts = self.world.gather(parts)
        if min(counts) == max(counts):
            return []
        lender = counts.index(max(counts))
        clip = self.world.gather(batch.first_clip() if self.world.rank == lender else None)[lender]
        return [copy.copy(clip) for _ in range(max(counts) - parts) if clip]

    def train(self, work: Callable[[], T]) -> T:
        return self.bundle(work)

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
        position = state["step"], state["epoch"]
        if not self.written or self.written[0] != position:  # best.pt and last.pt of one epoch share their slices
            self.finish_saving()
            self.bundle.zero_grad()  # which makes room for the copies
            self.written = position, self._write_slices(run, state)
        is_first = self.world.on_main_rank(lambda: not run.checkpoint("last").exists())
        self.saving.append(self.thread.submit(self._complete, run, name, self.written[1]))
        if is_first or not self.overlap_saving:  # a run whose logs are far ahead of any checkpoint would not resume
            self.finish_saving()

    def _write_slices(self, run: Run, state: dict[str, Any]) -> Future[dict[str, Any]]:
        """Begins to write the slices. Returns a future of the state, with a note in place of each sliced tensor."""
        tensors: dict[str, Tensor] = {}
        notes: dict[int, dict[str, Any]] = {}

        def noted(value: Any) -> Any:
            if not isinstance(value, DTensor):
                return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)
            if id(value) not in notes:
                tensors[str(len(tensors))] = value.detach().to("cpu", copy=True) if self.overlap_saving else value
                notes[id(value)] = {"shape": list(value.shape), "dtype": value.dtype, shards.PIECES: []}
            return notes[id(value)]

        name = self.world.on_main_rank(lambda: f"step-{state['step']}-{uuid.uuid4().hex[:8]}")
        plain = mapped(noted, state) | {shards.FOLDER: name}
        folder = run.checkpoints / shards.FOLDER / name

        def write() -> dict[str, Any]:
            with writing(folder):
                try:
                    written = dcp.save(tensors, checkpoint_id=folder, process_group=self.group)
                except dcp.CheckpointException as error:
                    raise next(iter(error.failures.values()))[0] from None
            for key, note in zip(tensors, notes.values()):
                for piece in written.state_dict_metadata[key].chunks:
                    place = written.storage_data[dcp.metadata.MetadataIndex(key, piece.offsets)]
                    rows = [piece.offsets[0], piece.sizes[0]]
                    note[shards.PIECES].append([*rows, place.relative_path, place.offset, place.length])
            tensors.clear()
            return plain

        return self.thread.submit(write)

    def _complete(self, run: Run, name: str, written: Future[dict[str, Any]]) -> None:
        state = written.result()
        if self.world.rank == 0:
            checkpoints.save_checkpoint(run, name, state)

    def finish_saving(self) -> None:
        saving, self.saving = self.saving, []
        if saving:
            self.world.on_each_rank(lambda: [future.result() for future in saving])
