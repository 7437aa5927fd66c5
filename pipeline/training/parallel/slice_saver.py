"""Saves a checkpoint whose tensors are sliced over the ranks. `runs/shards.py` reads it.

A save first writes the slices into a new folder, and then the checkpoint's small file, which names that folder. So a
kill at any moment leaves the earlier checkpoints whole.
"""

import copy
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.tensor import DTensor

from pipeline.common.full_disk import writing
from pipeline.common.trees import mapped
from pipeline.runs import checkpoints, shards
from pipeline.runs.folder import Run
from pipeline.training.world import GLOO_TIMEOUT, World


@cache
def _saving_group() -> Any:
    """Returns a group of its own for the thread that saves. The jobs of a sweep share it."""
    return dist.new_group(backend="gloo", timeout=GLOO_TIMEOUT)


class Writer(dcp.FileSystemWriter):
    """torch's writer, which also tells rank 0 where each piece went."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, per_thread_copy_ahead=0)  # or it would not wait for the right GPU's copies
        self.places: dict[Any, Any] = {}

    def finish(self, metadata: Any, results: Any) -> None:
        self.places = {result.index: result.storage_data for of_rank in results for result in of_rank}
        super().finish(metadata, results)


class SliceSaver:
    """Every rank has one. If it `overlaps`, it copies the slices, and writes them while training goes on."""

    def __init__(self, world: World, device: torch.device, *, overlaps: bool) -> None:
        self.world = world
        self.overlaps = overlaps
        self.group = _saving_group()
        self.thread = ThreadPoolExecutor(
            1, initializer=partial(torch.cuda.set_device, device) if device.index else None
        )
        self.saving: list[Future[None]] = []
        self.written: tuple[Any, Future[dict[str, Any]]] | None = None  # the latest position, and its state

    def save(self, run: Run, name: str, state: dict[str, Any]) -> None:
        position = state["step"], state["epoch"]
        if not self.written or self.written[0] != position:  # best.pt and last.pt of one epoch share their slices
            self.finish_saving()
            self.written = position, self._write_slices(run, state)
        is_first = self.world.on_main_rank(lambda: not run.checkpoint("last").exists())
        self.saving.append(self.thread.submit(self._complete, run, name, self.written[1]))
        if is_first or not self.overlaps:  # a run whose logs are far ahead of any checkpoint would not resume
            self.finish_saving()

    def _write_slices(self, run: Run, state: dict[str, Any]) -> Future[dict[str, Any]]:
        """Begins to write the slices. Returns a future of the state, with a note in place of each sliced tensor."""
        tensors: dict[str, Tensor] = {}
        notes: dict[int, dict[str, Any]] = {}

        def noted(value: Any) -> Any:
            if not isinstance(value, DTensor):
                return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)
            if id(value) not in notes:
                tensors[str(len(tensors))] = value.detach().to("cpu", copy=True) if self.overlaps else value
                notes[id(value)] = {"shape": list(value.shape), "dtype": value.dtype, shards.PIECES: []}
            return notes[id(value)]

        name = self.world.on_main_rank(lambda: f"step-{state['step']}-{uuid.uuid4().hex[:8]}")
        plain = mapped(noted, state) | {shards.FOLDER: name}
        folder = run.checkpoints / shards.FOLDER / name

        def write() -> dict[str, Any]:
            with writing(folder):
                try:
                    written = dcp.save(tensors, storage_writer=(writer := Writer(folder)), process_group=self.group)
                except dcp.CheckpointException as error:
                    raise next(iter(error.failures.values()))[0] from None
            for key, note in zip(tensors, notes.values()) if self.world.rank == 0 else ():
                for piece in written.state_dict_metadata[key].chunks:
                    place = writer.places[dcp.metadata.MetadataIndex(key, piece.offsets)]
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
