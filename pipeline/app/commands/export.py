"""Writes a run's model as FILE.onnx or FILE.pt2, which need no Clipline, with a JSON file on how to use it."""

import importlib.util
import io
import logging
import os
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.app.arguments import add_checkpoint, count, user_path
from pipeline.app.export_notes import describe, example_batch
from pipeline.app.trained import Trained, for_new_files
from pipeline.common.files import json_text
from pipeline.common.full_disk import writing
from pipeline.common.outputs import back_up_unless_ours
from pipeline.common.secrets import hidden
from pipeline.errors import UserError, missing_extra
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.models.network import Network
from pipeline.tasks.base import fields_taken

log = logging.getLogger(__name__)
TOLERANCE = 1e-4  # relative to the largest output, or absolute if that is below 1
DYNAMIC = torch.export.Dim.DYNAMIC
Fields = dict[str, Tensor]
Exported = Callable[[Fields], Tensor]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, help="a run's folder")
    parser.add_argument(
        "file", type=user_path, help="FILE.onnx, which needs the onnx extra, or FILE.pt2 for torch.export"
    )
    add_checkpoint(parser)
    parser.add_argument(
        "--shape",
        type=count,
        nargs="+",
        help="after buckets or whole items: fix the axes that varied at these sizes, such as 16 48 88 for frames, "
        "height and width. Use it if free axes fail, or take many minutes as they do for swin3d_t",
    )
    parser.set_defaults(function=export)


def export(run: Path, file: Path, checkpoint: str | None, shape: list[int] | None = None) -> None:
    write = {".onnx": _write_onnx, ".pt2": _write_program}.get(file.suffix.lower())
    if not write:
        raise UserError(f"{file} must end in .onnx (for ONNX) or .pt2 (for torch.export).")
    if write is _write_onnx and not importlib.util.find_spec("onnxscript"):
        raise missing_extra("onnx", "onnxscript")
    trained = for_new_files(run, checkpoint, ["device=cpu"])

    if saved_as := trained.job.model.saved_as:
        raise UserError(f"This model cannot be exported. {run / saved_as} has it in the form of its own library.")
    beside = file.with_name(f"{file.name}.json")
    with _staging(file) as scratch, torch.no_grad():
        runner = trained.runner()
        if runner.memory:
            raise UserError("An export would forget this model's memory after each clip. Predict with pipeline.load.")
        network = runner.network.eval()
        spec = trained.batch_spec()
        free = _free_axes(trained, spec)
        batch = example_batch(trained, spec, network, frames_vary=1 in free)
        inputs = batch.inputs
        if shape:
            inputs = _in_shape(inputs, free, shape)
            free = {0: "batch"}
        elif len(free) > 1:
            axes = list(free.values())[1:]
            log.info(f"Exporting for any {', '.join(axes)}. If that is slow or fails, fix them with --shape.")
        fields = _export_inputs(network, batch, inputs)
        collate = trained.batching.collate
        if spec.size_varies:
            collate = collate.with_size((inputs.shape[-2], inputs.shape[-1]))
        notes = hidden(describe(trained, collate, network, batch, fields, free))
        (scratch / beside.name).write_bytes(json_text(notes))
        try:  # the example has 2 clips, because torch would treat a batch size of 1 as a constant
            exported = write(network, {name: tensor[:2] for name, tensor in fields.items()}, free, scratch / file.name)
        except RuntimeError as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise UserError(f"torch cannot export this model as {file.suffix} ({reason}).") from None
        if exported:
            _compare(exported, network, fields, free)
    log.info(f"Written to {file}. {beside} says how to use it.")


@contextmanager
def _staging(file: Path) -> Iterator[Path]:
    """Yields a hidden folder, whose files move beside `file` only once all of them are on the disk."""
    if file.is_dir():
        raise UserError(f"{file} is a folder. Choose another name.")
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as name:
            yield Path(name)
            paths = list(Path(name).iterdir())  # ONNX keeps weights above 2 GB in a file of their own
            for path in paths:
                with open(path, "rb") as written:
                    os.fsync(written.fileno())  # a network disk may say only now that it is full
            for path in paths:
                back_up_unless_ours(file.parent / path.name, path)
                path.replace(file.parent / path.name)


def _free_axes(trained: Trained, spec: BatchSpec) -> dict[int, str]:
    """Returns the input's axes whose sizes vary between validation batches, with their names."""
    free = {0: "batch"}
    clip = trained.batching.clip
    if "lengths" in spec.fields or clip != clip.validation():
        free[1] = "frames"
    if spec.size_varies:
        free |= {3: "height", 4: "width"}
    return free


def _in_shape(inputs: Tensor, free: dict[int, str], sizes: list[int]) -> Tensor:
    """Repeats or cuts the example to these sizes, along the axes that would otherwise be free."""
    axes = {axis: name for axis, name in free.items() if axis}
    if len(sizes) != len(axes):
        raise UserError(f"--shape takes a number for each axis that varies in this run: {list(axes.values())}.")
    for axis, size in zip(axes, sizes):
        inputs = inputs.index_select(axis, torch.arange(size) % inputs.shape[axis])
    return inputs


def _export_inputs(network: Network, batch: Batch, inputs: Tensor) -> Fields:
    """Returns the inputs of the exported model. A whole item has no padding, so it needs no lengths."""
    names = [name for name in fields_taken(network) if name != "lengths"]
    if text := next((name for name in names if isinstance(batch[name], list)), None):
        raise UserError(f'The model takes "{text}", which is no tensor, so it cannot be exported.')
    return {name: inputs if name == "inputs" else batch[name] for name in names}


class _ByName(nn.Module):
    """Takes the fields as one dict. torch cannot load a program with several keyword arguments, or spaces in names."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, fields: Fields) -> Tensor:
        return self.network(**fields)


def _argument(fields: Fields) -> Tensor | Fields:
    return fields["inputs"] if list(fields) == ["inputs"] else fields


def _traced(network: nn.Module, example: Fields, free: dict[int, str]) -> tuple[nn.Module, tuple[Any], tuple[Any]]:
    """Returns the module to trace, its arguments, and their free axes. A network of only `inputs` is not wrapped."""
    axes = {name: dict.fromkeys(free if name == "inputs" else [0], DYNAMIC) for name in example}
    if list(example) == ["inputs"]:
        return network, (example["inputs"],), (axes["inputs"],)
    return _ByName(network).eval(), (example,), (axes,)


def _write_program(network: nn.Module, example: Fields, free: dict[int, str], path: Path) -> Exported | None:
    module, arguments, axes = _traced(network, example, free)
    program = torch.export.export(module, arguments, dynamic_shapes=axes)
    content = io.BytesIO()
    torch.export.save(program, content)  # save to memory, because torch aborts the process if its own write fails
    path.write_bytes(content.getbuffer())
    exported = program.module()
    return lambda fields: exported(_argument(fields))


def _write_onnx(network: nn.Module, example: Fields, free: dict[int, str], path: Path) -> Exported | None:
    module, arguments, axes = _traced(network, example, free)
    options: dict[str, Any] = {"input_names": list(example), "output_names": ["outputs"], "external_data": False}
    # A dict at the end would be taken for the keyword arguments, so an empty one follows it.
    torch.onnx.export(module, (*arguments, {}), path, dynamic_shapes=axes, dynamo=True, verbose=False, **options)
    try:
        import onnxruntime
    except ImportError:
        log.warning("onnxruntime is not installed, so the file's outputs were not compared with the run's.")
        return None
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    used = [node.name for node in session.get_inputs()]
    return lambda fields: torch.from_numpy(session.run(None, {name: fields[name].numpy() for name in used})[0])


def _compare(exported: Exported, network: nn.Module, fields: Fields, free: dict[int, str]) -> None:
    """Raises if the exported model's outputs differ from the network's. It tries new sizes along each free axis."""
    trials = [{name: tensor[:1] for name, tensor in fields.items()}]
    for axis in free:
        doubled = [name for name in fields if axis == 0 or name == "inputs"]
        trials.append(fields | {name: torch.cat([fields[name]] * 2, axis) for name in doubled})
    for trial in trials:
        truth = _traced(network, trial, free)[0](_argument(trial))
        difference = float((exported(trial) - truth).abs().max())
        if not difference <= TOLERANCE * max(float(truth.abs().max()), 1):
            raise UserError(f"The exported model differs from the run's by {difference:.2g}, so nothing was written.")
