"""What a validation costs apart from the network: adding up the scores, the metrics, and writing the predictions.

Result: 0.8 and 8.9 s for 4,000 and 40,000 items in 4,000 classes, with every score written.
"""

import time
from argparse import Namespace
from dataclasses import replace

import numpy as np
import torch

from benchmarks.datasets import Table
from benchmarks.planning import made_up
from pipeline.plans import Receipt
from pipeline.tasks.classification import Classification
from pipeline.tasks.evaluation import write_predictions
from pipeline.training.world import World

CLASSES, BATCH_SIZE = 4000, 100


def run(options: Namespace) -> Table:
    _seconds(options, BATCH_SIZE)  # imports
    return [{"items": items, "classes": CLASSES, "seconds": _seconds(options, items)} for items in (4_000, 40_000)]


def _seconds(options: Namespace, count: int) -> float:
    classes, labels = [str(number) for number in range(CLASSES)], np.arange(count) % CLASSES
    catalog, task = replace(made_up(np.full(count, 32)).with_values(labels=labels), classes=classes), Classification()
    scores, zeros = torch.randn(BATCH_SIZE, CLASSES).softmax(1).double(), np.zeros(BATCH_SIZE, np.int64)
    began, evaluation = time.perf_counter(), task.evaluation(catalog)
    for items in np.arange(count).reshape(-1, BATCH_SIZE):
        receipt = Receipt(0, 0, 0, None, {}, items, labels[items], zeros[:, None], zeros, zeros)
        evaluation.add(receipt, {"loss": scores[:, 0], "scores": scores})
    evaluation.merge(World())
    results = evaluation.results()
    task.metrics(results)
    write_predictions(options.scratch, results, task.predictions(results))
    return time.perf_counter() - began
