"""The manual's three methods as printed, and what the base class promises."""

import shlex
import signal
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.runs.checkpoints import storable
from pipeline.runs.folder import Run
from pipeline.training import loop
from tests.helpers import (
    ARRAYS,
    REPOSITORY,
    clipline,
    lines,
    losses,
    paths_in,
    read_json,
    refusal,
    summary,
    train,
    write_classes,
)
from tests.test_docs import blocks, file_name, sections_of
from tests.training.test_distributed import on_ranks

EXAMPLES = sections_of((REPOSITORY / "docs/methods.md").read_text())
OWN = """
import torch
from pipeline.training.methods.base import Method

class Counting(Method):
    def update(self, step):
        self.state["steps"] = self.state.get("steps", 0) + 1
        self.rank_state["noise"] = self.rank_state.get("noise", 0) + torch.rand(())
        super().update(step)

    def forward(self, task, network, batch):
        values = super().forward(task, network, batch)
        return values | {"loss": values["loss"] * self.weight()}

    def weight(self):
        return self.state.get("steps", 1) + self.rank_state.get("noise", 0)

class Forgetful(Counting):
    def weight(self):
        vars(self)["calls"] = vars(self).get("calls", 0) + 1
        return vars(self)["calls"]

class Slowing(torch.optim.SGD):
    def step(self):
        for group in self.param_groups:
            group["count"] = group.get("count", 0) + 1
            group["lr"] /= group["count"]
        super().step()

class Distilling(Counting):
    teacher: str

    def networks(self, network, spec):
        import pipeline
        return {"student": network, "teacher": pipeline.load(self.teacher).network.requires_grad_(False)}

    def optimizers(self, networks, recipe):
        return {"main": Slowing(networks["student"].parameters(), lr=0.1)}

    def update(self, step):
        assert step.networks["student"].training and not step.networks["teacher"].training
        super().update(step)

    def weight(self):
        return self.state.get("steps", 1)

class Centring(Method):
    def networks(self, network, spec):
        return {"network": network, "centre": torch.nn.BatchNorm1d(2)}

    def update(self, step):
        network, centre = step.networks.values()

        def objective(batch):
            weight = 1 + centre.running_mean.square().sum()
            centre(batch.inputs.flatten(0, 1))
            return {"loss": step.task.step(network, batch)["loss"] * weight}

        step.learn(objective)

class Thawing(Method):
    def networks(self, network, spec):
        return {"network": network, "late": torch.nn.Linear(2, 2).requires_grad_(False)}

    def update(self, step):
        step.networks["late"].requires_grad_(True)
        super().update(step)

class Experts(Method):
    def networks(self, network, spec):
        return {"network": network, "experts": torch.nn.ModuleList(torch.nn.Linear(2, 1) for _ in range(2))}

    def update(self, step):
        expert = step.networks["experts"][torch.distributed.get_rank()]
        step.learn(lambda batch: {"loss": expert(torch.ones(len(batch), 2))})

class Spare(Method):
    def networks(self, network, spec):
        return {"network": network, "spare": torch.nn.Linear(2, 2)}
"""


def install(project, example):
    python, config, commands = (text for _, text in blocks(EXAMPLES[example]))
    assert len((python + config).splitlines()) < 60
    for text in (python, config):
        project(file_name(text), text)
    return [shlex.split(command)[2:] for command in commands.splitlines()]


@pytest.fixture
def own_methods(project):
    project("my_methods.py", OWN)
    for name in ("Counting", "Forgetful", "Spare", "Distilling", "Thawing", "Experts", "Centring"):
        project(f"conf/method/{name.lower()}.yaml", f"_target_: my_methods.{name}")
    write_classes(6)
    return [*ARRAYS, "batch_size=4"]


def all_weights(run):
    networks = torch.load(Path(run, "checkpoints/last.pt"))["networks"]
    return {(name, key): value.numpy().tobytes() for name in networks for key, value in networks[name].items()}


def killed_and_resumed(ranks, options):
    """Trains "through", and "run", which is killed in its fifth step after a checkpoint at its third."""
    options = [*options, "checkpoint_every=3", "resume=auto"]

    def until_killed():
        learn = loop.Learner.learn
        loop.Learner.learn = lambda *arguments, step, **more: (
            learn(*arguments, step=step, **more) if step < 4 else signal.raise_signal(signal.SIGKILL)
        )
        train("run", *options)

    def both():
        train("run", *options)
        train("through", *options)

    on_ranks(ranks, until_killed, code=-signal.SIGKILL)
    on_ranks(ranks, both)
    assert Run("run").read_record()["starts"][-1]["step"] in (3, 4)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_that_is_killed_and_resumed_ends_with_the_same_weights(example, ranks, project, videos):
    command = [each for each in install(project, example)[0] if not each.startswith("hydra")]
    sizes = ["collate.size=16", "model.width=4", "clip.frames=3", "batch_size=3", "steps_per_epoch=6", "epochs=1"]
    killed_and_resumed(ranks, [*command, "data=folder", f"data.root={videos}", *sizes])
    assert all_weights("run") == all_weights("through")
    assert losses(Path("run")) == losses(Path("through"))
    if example == "A GAN":
        assert len({line["critic_loss"] for line in lines("run/metrics.jsonl")[:6]}) == 6


def test_a_probe_and_extract_take_the_part_that_is_named(project, videos):
    sizes = [
        "data=folder",
        f"data.root={videos}",
        "collate.size=16",
        "model.width=4",
        "epochs=1",
        "loader.num_workers=0",
    ]
    pretraining, probing = install(project, "A student and a teacher")
    train("outputs/pretrained", *pretraining[:-1], *sizes)
    probe = torch.load(train("probe", *probing, *sizes) / "checkpoints/last.pt")["model"]
    stored = torch.load("outputs/pretrained/checkpoints/best.pt")
    student, teacher = (stored["networks"][name]["backbone.0.weight"] for name in ("student", "teacher"))
    assert probe["backbone.0.weight"].equal(student) and stored["model"]["backbone.0.weight"].equal(teacher)
    assert not student.equal(teacher)

    clipline("extract", "of_student", "--from", "outputs/pretrained", "--part", "student")
    clipline("extract", "of_probe", "--from", "probe")
    assert [np.load(path).tolist() for path in sorted(Path("of_student").rglob("*.npy"))] == [
        np.load(path).tolist() for path in sorted(Path("of_probe").rglob("*.npy"))
    ]
    assert "student, teacher, predictor" in refusal("train", *probing, *sizes, "model.weights_part=pupil")


@pytest.mark.slow
def test_the_recurrent_example_solves_what_no_single_clip_can(project):
    """An item shows two of three signs, one after the other, and its class says which, and in what order."""
    (command,) = install(project, "A model with memory")
    random = np.random.RandomState(0)
    for number, signs in enumerate(15 * list(permutations(range(3), 2))):
        path = Path("data", "abc"[signs[0]] + "abc"[signs[1]], f"{number}.npy")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, (np.eye(3)[np.repeat(signs, 4)] + 0.1 * random.randn(8, 3)).astype(np.float32))
    options = ["experiment=descriptors", "data.root=data", "clip=dense", "clip.frames=4", "model.width=16", "epochs=8"]
    run = train("run", *options, *command, "optimizer.lr=0.01")
    assert summary(run)["val_top1"] == 1
    clipline("evaluate", run, "batch_size=5", "accumulate=2", "--checkpoint", "last", "--output", "again")
    assert np.load("again/scores.npy") == pytest.approx(np.load(run / "scores.npy"), abs=1e-5)
    predicted = pipeline.load(run).predict([f"data/{name}.npy" for name in ("ab/0", "ac/1", "ba/2", "bc/3")])
    assert [each["prediction"] for each in predicted] == ["ab", "ac", "ba", "bc"]

    without_memory = train("plain", *options, "sampler=lanes", "optimizer.lr=0.01")
    assert summary(without_memory)["val_top1"] < 0.75
    assert "sampler=lanes" in refusal("train", *options, "method=recurrent")
    assert "memory" in refusal("export", run, "model.pt2")


@pytest.mark.slow
def test_shared_state_and_each_ranks_own_survive_a_kill(own_methods):
    killed_and_resumed(2, [*own_methods, "method=counting", "steps_per_epoch=6"])
    assert all_weights("run") == all_weights("through")
    stored = torch.load("run/checkpoints/last.pt")
    assert stored["method"] == {"steps": 6} and len({float(own["noise"]) for own in stored["rank_states"]}) == 2


@pytest.mark.slow
def test_a_parameter_that_no_step_uses_stays_as_it_is_on_two_ranks(own_methods):
    on_ranks(2, train, "two", *own_methods, "method=spare", "optimizer.weight_decay=0.5")
    one = torch.load(train("one", *own_methods, "method=spare", "optimizer.weight_decay=0.5") / "checkpoints/last.pt")
    torch.testing.assert_close(torch.load("two/checkpoints/last.pt")["networks"], one["networks"])


def test_a_student_resumes_evaluates_and_is_never_validated_on_what_its_teacher_learnt(own_methods):
    teacher = train("teacher", *own_methods)
    options = [*own_methods, "method=distilling", "+method.teacher=teacher", "data.split_seed=3", "resume=auto"]
    train("run", *options, "epochs=1")
    run, through = (train(name, *options, "epochs=2") for name in ("run", "through"))
    assert all_weights(run) == all_weights(through)
    assert paths_in(run, "val") and not paths_in(run, "val") & paths_in(teacher, "train")
    train("other", *own_methods, "data.val_fraction=0")
    assert "none for validation" in refusal("train", *options, "continue_from=run", "+method.teacher=other")
    clipline("evaluate", run, "--checkpoint", "last", "--views", 1, "--output", "again")
    assert read_json("again/metrics.json")["loss"] == pytest.approx(summary(run)["val_loss"])


@pytest.mark.slow
def test_what_would_silently_learn_something_else_is_refused(own_methods):
    assert "late.weight was frozen" in refusal("train", *own_methods, "method=thawing")

    def sharded():
        for name in ("ddp", "fsdp"):
            train(name, *own_methods, "method=centring", f"parallel={name}")
        assert "ranks used experts.0.bias" in refusal("train", *own_methods, "method=experts", "parallel=fsdp")

    on_ranks(2, sharded)
    assert dict(losses(Path("fsdp"))) == pytest.approx(dict(losses(Path("ddp"))))  # both read rank 0's buffers


def test_numpys_numbers_are_stored_and_what_no_checkpoint_can_hold_is_refused():
    assert repr(storable({"a": [np.float64(0.5), {1}]}, "it")) == "{'a': [0.5, {1}]}"
    for state in ({"a": np.zeros(2)}, {np.int64(1): 2}, {"a": lambda: 1}):
        with pytest.raises(pipeline.UserError, match="cannot hold"):
            storable(state, "it")


def test_the_contract_finds_a_method_that_does_not_resume_exactly(own_methods, monkeypatch):
    monkeypatch.setattr("pipeline.app.contract._check_split", lambda *arguments: None)
    pipeline.check_contract(pipeline.compose(*own_methods, "method=counting"))
    with pytest.raises(pipeline.MappingError, match=r"Forgetful.*rank_state"):
        pipeline.check_contract(pipeline.compose(*own_methods, "method=forgetful"))


def test_a_callback_reaches_the_network_and_the_optimizer(own_methods, project):
    project(
        "my_callback.py",
        """
        from pipeline.callbacks.base import Callback

        class Zero(Callback):
            def after_validation(self, loop, record):
                loop.networks["network"].head[1].bias.data.fill_(len(loop.optimizers["main"].state))
        """,
    )
    project("conf/callbacks/zero.yaml", "zero: {_target_: my_callback.Zero}")
    run = train("run", *own_methods, "callbacks=[zero]")
    assert torch.load(run / "checkpoints/last.pt")["model"]["head.1.bias"].tolist() == [2, 2]
    assert "method was" in refusal("train", *own_methods, "method=spare", "resume=run", "epochs=2")
