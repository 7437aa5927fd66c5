"""NetCDF rows a second, against an IterableDataset that reads whole files and yields them row by row.

Result: 0.8 M rows a second, or about 3x, for rows of 16 floats under zlib, in batches of 1,024, shuffled and logged.
The log takes 14 bytes a row.
"""

import shutil
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import netCDF4
import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.datasets import Table
from pipeline.catalog.sources.netcdf import NetCDF
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.uncropped import Stack
from pipeline.loading.loader.sampler_driven import SamplerDriven
from pipeline.runs.mapping_log import MappingLog
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.samplers.stream import Stream
from pipeline.sampling.schedule import Schedule

FILES, ROWS, FEATURES, CHUNK_ROWS, BATCH_SIZE = 16, 200_000, 16, 4096, 1024


class RowByRow(IterableDataset):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __iter__(self) -> Iterator[torch.Tensor]:
        worker = get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers] if worker else self.paths:
            with netCDF4.Dataset(path) as file:
                rows = torch.from_numpy(file["x"][:].filled(np.nan))
            for row in torch.randperm(len(rows)).tolist():
                yield rows[row]


def run(options: Namespace) -> Table:
    root, run = options.scratch / "rows", options.scratch / "rows run"
    root.mkdir()
    for number in range(FILES):
        with netCDF4.Dataset(root / f"{number:02}.nc", "w") as file:
            file.createDimension("sample", ROWS)
            file.createDimension("feature", FEATURES)
            variable = file.createVariable("x", "f4", ("sample", "feature"), "zlib", chunksizes=(CHUNK_ROWS, FEATURES))
            variable[:] = np.random.RandomState(number).randn(ROWS, FEATURES)
    schedule = Schedule(
        NetCDF(root=root, variable="x").load(["all"])["all"], Stream(), Dense(frames=1), batch_size=BATCH_SIZE
    )

    def ours() -> int:
        shutil.rmtree(run, ignore_errors=True)
        loader, rows = SamplerDriven(num_workers=options.workers), 0
        with (
            loader.open(BatchBuilder(schedule, Stack()), range(schedule.steps_per_pass)) as batches,
            MappingLog(run, "train", 0) as log,
        ):
            for batch in batches:
                log.write(batch.receipt)
                rows += len(batch)
        return rows

    def row_by_row() -> int:
        return sum(map(len, DataLoader(RowByRow(sorted(root.iterdir())), BATCH_SIZE, num_workers=options.workers)))

    speeds: dict[str, list[float]] = {"row by row": [], "Clipline": []}
    for _ in range(options.rounds):
        for name, load in zip(speeds, (row_by_row, ours)):
            began = time.perf_counter()
            assert load() == FILES * ROWS
            speeds[name].append(FILES * ROWS / (time.perf_counter() - began))
    log_bytes = {"Clipline": (run / "mappings/train/rank0.jsonl").stat().st_size / (FILES * ROWS)}
    return [
        {
            "loader": name,
            "rows/s": round(median(each)),
            "x row by row": median(each) / median(speeds["row by row"]),
            "log bytes a row": log_bytes.get(name),
        }
        for name, each in speeds.items()
    ]
