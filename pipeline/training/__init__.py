"""Models, tasks and the loop. Plain PyTorch, with no knowledge of the config."""

from pipeline.training.evaluation import Results
from pipeline.training.models import MLP, Expects, Model, Network, NoModel, Tiny
from pipeline.training.optimizers import SGD, AdamW, Optimizer
from pipeline.training.pretrained import TemporalShift, Torchvision
from pipeline.training.tasks import Classification, Regression, Task

__all__ = [
    "MLP",
    "SGD",
    "AdamW",
    "Classification",
    "Expects",
    "Model",
    "Network",
    "NoModel",
    "Optimizer",
    "Regression",
    "Results",
    "Task",
    "TemporalShift",
    "Tiny",
    "Torchvision",
]
