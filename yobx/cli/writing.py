"""What a command does around a conversion: checks the output path first, and then verifies, saves and sums up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rich.filesize import decimal

from yobx._errors import ConversionError
from yobx._result import ConvertedModel
from yobx._text import printable
from yobx.builder.export import ExportedModel
from yobx.cli.importing import code_files
from yobx.cli.showing import border_lines, op_counts
from yobx.output.arrays import saving_arrays
from yobx.output.atomic import check_writable
from yobx.output.data_files import data_files
from yobx.output.protection import check_inputs_survive
from yobx.parity import Report

NOT_CHECKED = "Parity: not checked"


@dataclass(frozen=True)
class FilesRead:
    """What a command reads. The user's code reads more as it runs, so a command checks again before it writes."""

    files: Sequence[Path]
    imports: Sequence[str] | None = None

    def check_outputs(self, *outputs: Path) -> None:
        for output in outputs:
            check_writable(output)
        self.check_survival(*outputs)

    def check_survival(self, *outputs: Path) -> None:
        check_inputs_survive(chain(self.files, code_files(self.imports)), outputs)


def checked(report: Report) -> str:
    """The text of a check that passed."""
    if not report.ok:
        raise ConversionError(f"nothing was written, since the check failed (--no-verify skips it)\n{report}")
    return str(report)


def save(
    converted: ConvertedModel, output: Path, read: FilesRead, write: Callable[[ExportedModel, Path], str | None]
) -> str:
    """Writes the model and its starting state, and returns the summary. `write` is like `save_model`."""
    model, state, state_path = converted._model, converted.initial_state, Path(f"{output}.state.npz")
    outputs = output, *[state_path] * bool(state)
    read.check_outputs(*outputs)
    check_inputs_survive(converted._source_files, outputs)
    with saving_arrays(state, state_path, output) if state else nullcontext():
        data_name = write(model, output)
    lines = [*written(model, output, data_name), *border_lines(model)]
    if state:
        lines.append(
            f"State: the last {len(state)} of the inputs and of the outputs are variables that the"
            f" model assigns to. Start from {state_path}, and feed each NAME_out to the next call as NAME_in."
        )
    return "\n".join(map(printable, [*lines, *(f"Warning: {warning}" for warning in converted.warnings)]))


def written(model: ExportedModel, output: Path, data_name: str | None) -> Iterator[str]:
    nodes, opset = op_counts(model).total(), model.skeleton.opset_import[0].version
    yield f"Wrote {output} ({decimal(model.nbytes)}, {nodes} nodes, opset {opset})"
    files = data_files(output)
    if data_name:
        yield f"Its weights are in {data_name}, which must stay beside it."
    if len(copies := [str(path) for path in files if path.name == data_name]) > 1:
        yield f"{output} is a link into another folder, so each folder has a copy: {', '.join(copies)}"
    if older := [str(path) for path in files if path.name != data_name]:
        yield f"Older data files remain, since a copy of an older model may need them: {', '.join(older)}"
