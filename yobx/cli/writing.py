"""What a command does around a conversion: checks the output path first, and then verifies, saves and sums up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from rich.filesize import decimal

from yobx._errors import ArgumentError, ConversionError
from yobx._result import ConvertedModel
from yobx._text import printable
from yobx.builder.export import ExportedModel
from yobx.cli.showing import border_lines, op_counts
from yobx.output.arrays import saving_arrays
from yobx.output.atomic import check_writable
from yobx.output.saving import data_files
from yobx.parity import Report

NOT_CHECKED = "Parity: not checked"


def check_output(read: Iterable[Path], output: Path) -> None:
    check_writable(output)
    check_spares(read, output)


def check_spares(read: Iterable[Path], output: Path) -> None:
    if output.exists() and any(part.exists() and part.samefile(output) for part in read):
        raise ArgumentError(f"the output {printable(output)} would overwrite the source, or another file that is read")


def checked(report: Report) -> str:
    """The text of a check that passed."""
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


def written(model: ExportedModel, output: Path) -> Iterator[str]:
    nodes, opset = op_counts(model).total(), model.skeleton.opset_import[0].version
    yield f"Wrote {output} ({decimal(model.nbytes)}, {nodes} nodes, opset {opset})"
    yield from (f"Its weights are in {data.name}, which must stay beside it." for data in data_files(output))


def _lines(converted: ConvertedModel, output: Path) -> Iterator[str]:
    yield from written(converted._model, output)
    yield from border_lines(converted._model)
    if converted.initial_state:
        yield (
            f"State: the last {len(converted.initial_state)} of the inputs and of the outputs are variables that the"
            f" model assigns to. Start from {_state_path(output)}, and feed each NAME_out to the next call as NAME_in."
        )
    yield from (f"Warning: {warning}" for warning in converted.warnings)
