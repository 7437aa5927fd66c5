"""Gives a method what every training step needs: parts, precision, ranks, clipping, rates and a state to save."""

import copy
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.common.trees import mapped
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.models.network import learning_norms
from pipeline.runs.checkpoints import storable
from pipeline.runs.migrations import REVISION, trained_on_padding
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import derive
from pipeline.training.methods.base import Objective, Step, Values
from pipeline.training.networks import validated_name
from pipeline.training.optimizers.base import Optimizer
from pipeline.training.runner import NOT_LOGGED, Runner, checked, joined
from pipeline.training.world import World

log = logging.getLogger(__name__)


class Learner:
    def __init__(self, runner: Runner, recipe: Optimizer, world: World, *, compile: bool = False) -> None:
        self.runner, self.recipe, self.world = runner, recipe, world
        self.method, self.spread = runner.method, runner.spread
        self.networks: dict[str, Any] = self.spread.networks
        self.network: Any = next(iter(self.networks.values()))  # the model's
        self.called = {name: torch.compile(network) if compile else network for name, network in self.networks.items()}
        self.optimizers = self.method.optimizers(self.networks, recipe)
        # An optimizer may give a group its own learning rate. The warm-up and the decay then scale that rate.
        self.rate_factors = {
            name: [group["lr"] / recipe.lr if recipe.lr else 1 for group in optimizer.param_groups]
            for name, optimizer in self.optimizers.items()
        }
        self.first_groups = {name: copy.deepcopy(_settings_of(each)) for name, each in self.optimizers.items()}
        self.frozen = {
            name: weight for name, weight in self.spread.bundle.networks.named_parameters() if not weight.requires_grad
        }
        others = list(self.networks.values())[1:]
        self.fixed = [each for each in others if {weight.requires_grad for weight in each.parameters()} == {False}]
        self.memory = runner.new_memory()
        self.averaged: dict[str, Tensor] | None = None  # weights that a callback wants validated and exported
        self.clip_values: Values = {}  # the latest step's values for this rank's clips, on the device

    def learn_step(self, batch: Batch, schedule: Schedule, step: int, epochs: int) -> tuple[float, dict[str, Any]]:
        """Makes this step of a run, without waiting for the device. Returns its rate, and the sums of `learn`."""
        lr = self.recipe.learning_rate(step, schedule.steps_per_epoch, epochs)
        lr *= schedule.order.batch_factor(step) ** self.recipe.batch_exponent
        seed = derive(schedule.seed, "learn", step, self.world.rank)
        return lr, self.learn(batch, global_clips=schedule.batch_length(step), lr=lr, seed=seed, step=step, wait=False)

    def learn(
        self, batch: Batch, *, global_clips: int, lr: float, seed: int, step: int = 0, wait: bool = True
    ) -> dict[str, Any]:
        """Lets the method make a step, and returns the sums of its values over this rank's clips.

        The sums are floats. If `wait` is false, they are tensors that the device may still be computing.
        """
        # Seeding each step means that dropout and mixup have no state to save. We avoid `torch.manual_seed`, which
        # spends 6 ms on devices that are absent.
        torch.default_generator.manual_seed(seed)
        if self.runner.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)
        self.spread.bundle.train()
        for network in self.fixed:  # such as a teacher, whose dropout would make its targets noisy
            network.eval()
        parts, real = self.runner.parts(batch, self.memory, training=True)
        # The ranks average their gradients, but may have different numbers of clips, so we weight the loss. A filler
        # has the weight 0.
        weights = [self.world.size / global_clips if number < real else 0 for number in range(len(parts))]
        self.clip_values = {}
        first = next(iter(self.optimizers))

        def update(objective: Objective, name: str | None) -> None:
            values = joined(self._update(objective, name or first, parts, weights, lr)[:real])
            prefix = "" if name in (None, first) else f"{name}_"
            self.clip_values |= {key if key in NOT_LOGGED else prefix + key: value for key, value in values.items()}

        self.method.update(Step(step, self.runner.task, self.called, update))
        self.runner.task.after_step(self.network)
        if self.memory:
            self.memory.keep(batch, self.clip_values.pop("memory", None))
        sums = {name: value.sum() for name, value in self.clip_values.items() if name not in NOT_LOGGED}
        return {name: float(value) if wait else value for name, value in sums.items()}

    def _update(
        self, objective: Objective, name: str, parts: list[Batch], weights: list[float], lr: float
    ) -> list[Values]:
        if name not in self.optimizers:
            raise UserError(f'{self.runner.owner} has no optimizer "{name}", only {", ".join(self.optimizers)}.')
        optimizer = self.optimizers[name]
        if thawed := next((key for key, weight in self.frozen.items() if weight.requires_grad), None):
            raise UserError(
                f"{thawed} was frozen when the run began, so no optimizer and no other rank would see it learn. "
                "Leave it trainable from the start, and run it under torch.no_grad() while it is to stay fixed."
            )
        if self.spread.is_sliced:  # DDP does this itself
            self._share_buffers()
        self.spread.bundle.zero_grad()
        results = []
        for part, weight in zip(parts, weights):
            with nullcontext() if part is parts[-1] else self.spread.accumulating():
                with self.runner.precision():
                    values = self.spread.train(partial(checked, objective, part, self.runner.owner))
                if "loss" not in values:
                    raise UserError(f'{self.runner.owner} gave no "loss" to train on.')
                (values["loss"].sum() * weight).backward()
            results.append(values)
        if self.recipe.max_grad_norm:
            own = set(map(id, parameters_of(optimizer)))
            learning = [weight for weight in self.spread.bundle.parameters() if id(weight) in own]
            nn.utils.clip_grad_norm_(learning, self.recipe.max_grad_norm)
        for group, factor in zip(optimizer.param_groups, self.rate_factors[name]):
            group["lr"] = lr * factor
        optimizer.step()
        return results

    @contextmanager
    def validating(self) -> Iterator[None]:
        """Within the block, every rank's network has the weights and buffers that a checkpoint holds as "model"."""
        network = self.runner.network
        self._share_buffers()
        if self.averaged is None:
            yield
            return
        trained = {name: value.clone() for name, value in network.state_dict().items()}
        network.load_state_dict(self.averaged)
        self._share_buffers()
        yield
        network.load_state_dict(trained)

    def _share_buffers(self) -> None:
        for buffer in self.spread.bundle.buffers() if self.world.is_distributed else ():
            torch.distributed.broadcast(buffer, 0)

    def state(self) -> dict[str, Any]:
        """Returns the state for a checkpoint. Every rank must call it. "model" is what is validated."""
        networks = {name: network.state_dict() for name, network in self.networks.items()}
        validated = validated_name(self.method, self.networks)
        state, rank_state = storable((self.method.state, self.method.rank_state), self.runner.owner)
        own = mapped(_on_cpu, (rank_state, self.memory.held if self.memory else {}))
        rank_states, memories = zip(*self.world.gather(own))
        return {
            "model": self.averaged or networks[validated],
            "networks": networks,
            "optimizers": {name: optimizer.state_dict()["state"] for name, optimizer in self.optimizers.items()},
            "optimizer_groups": storable(
                {name: self._changed_in_groups(name) for name in self.optimizers}, "an optimizer"
            ),
            "method": state,
            "rank_states": list(rank_states),
            "memory": {slot: held for memory in memories for slot, held in memory.items()},
            "outputs": self.network.outputs,
            "trains_on_padding": self.network.trains_on_padding,
            "revision": REVISION,
        }

    def _changed_in_groups(self, name: str) -> list[dict[str, Any]]:
        """Returns what an optimizer has itself written into its groups, such as a count of steps."""
        return [
            {key: value for key, value in group.items() if isinstance(value, Tensor) or first.get(key, ...) != value}
            for group, first in zip(_settings_of(self.optimizers[name]), self.first_groups[name])
        ]

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Restores the weights, the optimizers' moments and the method's state. Rates come from this job."""
        for kind, present in [("networks", self.networks), ("optimizers", self.optimizers)]:
            if checkpoint[kind].keys() != present.keys():
                raise UserError(f"The checkpoint has the {kind} {list(checkpoint[kind])}, and not {list(present)}.")
        for name, network in self.networks.items():
            self.runner.load(network, checkpoint["networks"][name])
        has_norms = bool(learning_norms(getattr(self.network.train(), "backbone", self.network)))
        self.network.trains_on_padding = trained_on_padding(checkpoint, has_norms)
        for name, optimizer in self.optimizers.items():
            weights = dict(enumerate(parameters_of(optimizer)))
            stored = checkpoint["optimizers"][name].items()
            state = {number: mapped(partial(self._moment, weights.get(number)), moments) for number, moments in stored}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            for group, changed in zip(optimizer.param_groups, checkpoint.get("optimizer_groups", {}).get(name, [])):
                self.runner.restore_state(group, changed)
        self.runner.restore_state(self.method.state, checkpoint.get("method", {}))
        rank_states = checkpoint.get("rank_states", [])
        if len(rank_states) == self.world.size:
            self.runner.restore_state(self.method.rank_state, rank_states[self.world.rank])
        elif any(rank_states):
            log.warning(f"The method's rank_state was saved on {len(rank_states)} ranks, so it begins anew.")
        if self.memory:
            self.runner.restore_state(self.memory.held, checkpoint.get("memory", {}))

    def _moment(self, weight: Tensor | None, stored: Any) -> Any:
        is_alike = weight is not None and getattr(stored, "shape", None) == weight.shape
        return self.spread.restored(stored, weight if is_alike else None)


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """Returns the optimizer's parameters, in the order by which a checkpoint numbers them."""
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _settings_of(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [{key: group[key] for key in group if key not in ("params", "lr")} for group in optimizer.param_groups]


def _on_cpu(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
