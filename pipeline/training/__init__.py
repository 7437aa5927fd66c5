"""Models, tasks and the loop. Plain PyTorch, with no knowledge of the config."""

from pipeline.exports import lazy
from pipeline.training.callback import Callback
from pipeline.training.evaluation import Results
from pipeline.training.models import MLP, Expects, Model, Network, NoModel, Tiny
from pipeline.training.optimizers import SGD, AdamW, Optimizer
from pipeline.training.tasks import Classification, Regression, Task

__getattr__ = lazy(__name__, pretrained="TemporalShift Torchvision")

__all__ = [
    "MLP",
    "SGD",
    "AdamW",
    "Callback",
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
