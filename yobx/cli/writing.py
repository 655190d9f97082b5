"""What a command does around a conversion: checks the output path first, and then verifies, saves and sums up."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from glob import escape
from pathlib import Path

from rich.filesize import decimal

from yobx._errors import ArgumentError, ConversionError
from yobx._formats import Format, ModelFile
from yobx._result import ConvertedModel
from yobx._text import format_shape, printable
from yobx.builder.dtypes import as_dtype, dtype_name
from yobx.builder.inference import read_type
from yobx.output.arrays import saving_arrays
from yobx.output.atomic import check_writable
from yobx.output.saving import data_files


def check_output(source: ModelFile, output: Path) -> None:
    check_writable(output)
    path = source.path
    parts = [path, *path.rglob("*.json"), *path.rglob("*.h5"), *path.glob("assets/**/*")]
    if source.format is Format.SAVED_MODEL:
        parts += (part for pattern in ("*.pb", "variables/*", "assets/**/*") for part in path.parent.glob(pattern))
    elif source.format is Format.GRAPH:
        parts += (part for end in (".index", ".data-*") for part in path.parent.glob(escape(path.stem) + end))
    if output.exists() and any(part.exists() and part.samefile(output) for part in parts):
        raise ArgumentError(f"the output {printable(output)} would overwrite the source")


def checked(converted: ConvertedModel, show: Callable[[str], None]) -> str:
    """The report of a check that passed."""
    show("Comparing onnxruntime with the source")
    report = converted.verify()
    if not report.ok:
        raise ConversionError(f"nothing was written, since the check failed (--no-verify skips it)\n{report}")
    return str(report)


def save(converted: ConvertedModel, output: Path, write: Callable[[Path], None]) -> None:
    state = converted.initial_state
    with saving_arrays(state, _state_path(output)) if state else nullcontext():
        write(output)


def _state_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.state.npz")


def summary(converted: ConvertedModel, output: Path) -> str:
    return "\n".join(map(printable, _lines(converted, output)))


def _lines(converted: ConvertedModel, output: Path) -> Iterator[str]:
    model = converted._model
    graph, opset = model.skeleton.graph, model.skeleton.opset_import[0].version
    size = model.skeleton.ByteSize() + sum(weight.nbytes for weight in model.weights)
    yield f"Wrote {output} ({decimal(size)}, {len(graph.node)} nodes, opset {opset})"
    yield from (f"Its weights are in {data.name}, which must stay beside it." for data in data_files(output))
    for role, infos in (("input", graph.input), ("output", graph.output)):
        for info in infos:
            dtype, shape = read_type(info.type)
            yield f"  {role:<6} {info.name}: {dtype_name(as_dtype(dtype))}{format_shape(shape)}"
    if converted.initial_state:
        yield (
            f"State: the last {len(converted.initial_state)} of the inputs and of the outputs are variables that the"
            f" model assigns to. Start from {_state_path(output)}, and feed each NAME_out to the next call as NAME_in."
        )
    yield from (f"Warning: {warning}" for warning in converted.warnings)
