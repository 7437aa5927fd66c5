"""What must be done differently where threads build batches beside the training loop, as with `loader=threads`."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from pipeline.common.locks import ThreadLock
from pipeline.errors import UserError
from pipeline.records import Reader

# torch's functions and methods that draw random numbers, and that take a generator.
DRAWING = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "bernoulli", "multinomial"),
    *("normal", "poisson", "binomial", "_sample_dirichlet", "_standard_gamma", "bernoulli_", "cauchy_", "exponential_"),
    *("geometric_", "log_normal_", "normal_", "random_", "uniform_"),
}
ONLY_GLOBAL = ("dropout", "rrelu", "gumbel_softmax", "fractional_max_pool")  # parts of the names of those that do not
_reading = ThreadLock()


class LoaderThread(threading.Thread):
    """A thread that builds batches. Code that runs in one may assume that other threads are at work too."""


def _in_loader_thread() -> bool:
    return isinstance(threading.current_thread(), LoaderThread)


def turn_to_read(reader: Reader) -> AbstractContextManager[None]:
    """Makes the threads take turns, unless the reader is safe in several at once. HDF5, for one, is not."""
    return _reading if not reader.thread_safe and _in_loader_thread() else nullcontext()


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Within the block, torch draws its random numbers from this seed. Its global generator is left as it was."""
    if _in_loader_thread():  # dropout may be using the global generator at this very moment
        with _OwnGenerator(seed):
            yield
    else:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield


class _OwnGenerator(TorchFunctionMode):
    """Passes a generator to each function that draws. A mode applies only to the thread that enters it."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        options = options or {}
        name = getattr(function, "__name__", "")
        if any(part in name for part in ONLY_GLOBAL) and options.get("training", True):
            raise UserError(f"A transform calls {name}, which threads cannot seed. Use loader=sampler_driven.")
        if name in DRAWING and options.get("generator") is None:
            options = options | {"generator": self.generator}
        return function(*arguments, **options)
