"""The steps around a conversion: checking the output path beforehand, then verifying, saving and summarising."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from yobx._errors import ConversionError
from yobx._result import ConvertedModel
from yobx._text import printable
from yobx.builder.export import ExportedModel
from yobx.cli.summaries import input_output_lines, op_counts
from yobx.cli.user_code import code_files, forget_opened_files
from yobx.output.arrays import reading_arrays, saving_arrays
from yobx.output.atomic import check_writable
from yobx.output.data_files import data_files
from yobx.output.protection import check_inputs_survive
from yobx.parity import Report

NOT_CHECKED = "Parity: not checked"
_CALIBRATE = "Give such inputs with --calibration, so that the layers which they need stay in float32."


@dataclass(frozen=True)
class FilesRead:
    """The files that a command reads, which its outputs must not overwrite.

    The user's code reads more files as it runs, so a command checks once at its start and again before it writes.
    """

    files: Sequence[Path]
    imports: Sequence[str] | None = None

    def __post_init__(self) -> None:
        forget_opened_files()

    def check_outputs(self, *outputs: Path) -> None:
        """Refuses an output that cannot be written, or that would overwrite an input."""
        for output in outputs:
            check_writable(output)
        self.check_not_overwritten(*outputs)

    def check_not_overwritten(self, *outputs: Path) -> None:
        check_inputs_survive(chain(self.files, code_files(self.imports)), outputs)


def require_parity(report: Report) -> str:
    """Returns the report's text if the check passed, and raises `ConversionError` otherwise."""
    if not report.ok:
        raise ConversionError(f"nothing was written, since the check failed (--no-verify skips it)\n{report}")
    return str(report)


def check_parity(
    converted: ConvertedModel, feeds: list[Any] | None, rtol: float | None, atol: float | None, locate: bool | None
) -> str:
    """Checks the conversion in the source's precision, where a fault cannot pass for rounding.

    A lower precision has been measured already. It must be within its error on the user's `feeds` too.
    """
    exact = converted.full_precision or converted
    parity = require_parity(exact.verify(feeds, rtol=rtol, atol=atol, locate=locate))
    if exact is converted:
        return parity
    parity = parity.replace("\n", ", before the precision was lowered\n", 1)
    if feeds is None:
        return parity
    if not (report := converted.verify(feeds, locate=locate)).ok:
        raise ConversionError(f"nothing was written, since the error on the feeds is too large\n{report}\n{_CALIBRATE}")
    return f"{parity}\n{report}"


def warning_lines(converted: ConvertedModel) -> Iterator[str]:
    """Yields the warnings, and in place of those about the precision, its whole summary."""
    yield from (printable(f"Warning: {warning}") for warning in (converted.full_precision or converted).warnings)
    if converted.precision is not None:
        yield str(converted.precision)


def save(
    converted: ConvertedModel, output: Path, files_read: FilesRead, write: Callable[[ExportedModel, Path], str | None]
) -> str:
    """Writes the model and its initial state, and returns the summary to print.

    `write` saves the model and returns the name of its data file, as `save_model` does.
    """
    model, state = converted.exported_model, converted.initial_state
    state_path = Path(f"{output}.state.npz")
    outputs = [output, state_path] if state else [output]
    files_read.check_outputs(*outputs)
    check_inputs_survive(converted.source_files, outputs)
    with saving_arrays(state, state_path, output) if state else nullcontext():
        data_name = write(model, output)
    lines = [*written_file_lines(model, output, data_name), *input_output_lines(model)]
    if state:
        lines.append(
            f"State: the last {len(state)} of the inputs and of the outputs are variables that the"
            f" model assigns to. Start from {state_path}, and feed each NAME_out to the next call as NAME_in."
        )
    return "\n".join([*map(printable, lines), *warning_lines(converted)])


def written_file_lines(model: ExportedModel, output: Path, data_name: str | None) -> Iterator[str]:
    """Yields the summary's lines about the saved model and the data files beside it."""
    count = op_counts(model).total()
    nodes = "1 node" if count == 1 else f"{count} nodes"
    opset = model.skeleton.opset_import[0].version
    yield f"Wrote {output} ({decimal(model.nbytes)}, {nodes}, opset {opset})"
    files = data_files(output)
    if data_name:
        yield f"Its weights are in {data_name}, which must stay beside it."
    copies = [str(path) for path in files if path.name == data_name]
    if len(copies) > 1:
        yield f"{output} is a link into another folder, so each folder has a copy: {', '.join(copies)}"
    older = [str(path) for path in files if path.name != data_name]
    if older:
        yield f"Older data files remain, since a copy of an older model may need them: {', '.join(older)}"


def read_feeds(paths: Sequence[Path] | None) -> list[Any] | None:
    """Returns one run's inputs for each file: a dict for an .npz archive, or a list of one array for a .npy file."""
    return [*map(_read_feed, paths)] if paths else None


def _read_feed(path: Path) -> Any:
    with reading_arrays(path, "feeds"), path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        return [loaded] if isinstance(loaded, np.ndarray) else dict(loaded)
