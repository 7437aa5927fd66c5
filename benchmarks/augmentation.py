"""The CPU time that each recipe adds to a clip of 16 frames, on one core."""

import time
from argparse import Namespace

import numpy as np
import torch

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.loading.collate.base import Draw

CLIPS = 100


def run(options: Namespace) -> list[dict]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    original = np.random.default_rng(0).integers(0, 256, (16, 3, options.size, options.size), np.uint8)
    rows = []
    for recipe in ("light", "simclr", "videomae"):
        augment = Job.of(resolved(pipeline.compose(f"augment={recipe}"))).augment
        seconds = []
        for slot in range(CLIPS + 1):
            clip = original.copy()
            began = time.process_time()
            augment.apply(clip, Draw(0, slot, ()))
            seconds.append(time.process_time() - began)
        rows.append({"augment": recipe, "CPU ms a clip": 1000 * np.mean(seconds[1:])})  # the first imports torchvision
    torch.set_num_threads(threads)
    return rows
