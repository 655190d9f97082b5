"""The result of `verify`, as data, text, JSON or a plot."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yobx._errors import ConversionError
from yobx._text import percent, printable
from yobx.output.arrays import saving_arrays
from yobx.output.atomic import atomic_write, make_folder_for
from yobx.output.protection import check_inputs_survive
from yobx.parity.divergence import CASE_FILES, Divergence, LayerError
from yobx.parity.error_plot import draw, picture_format

#: pytest cuts the middle out of a longer `repr`.
_MAX_REPR_LENGTH = 240
_PROBLEMS_SHOWN = _LAYERS_SHOWN = 5


@dataclass
class OutputReport:
    """How one output compared, over all runs."""

    name: str
    #: The largest absolute error, and the largest expected value in the run that had it.
    max_error: float = 0.0
    scale: float = 0.0
    #: One line for each run in which it differed.
    problems: list[str] = field(default_factory=list)
    #: False for a random output whose draws could not be fixed. Its dtype, shape and distribution were compared.
    compared_by_value: bool = True
    #: Whether it was outside its tolerance in some run, through a tie or rounding.
    excused: bool = False
    #: These three are set for a file of a lower precision. The first is the L2 error as a share of the output's norm.
    relative_error: float | None = None
    cosine: float | None = None
    #: For an output that may hold the scores of classes, the share of its rows whose highest score is the source's.
    top1_agreement: float | None = None

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def loss_figures(self) -> str:
        figures = [f"error {percent(self.relative_error or 0)}"]
        figures += [] if self.cosine is None else [f"cosine {self.cosine:.6f}"]
        figures += [] if self.top1_agreement is None else [f"top-1 agreement {percent(self.top1_agreement)}"]
        return ", ".join(figures)


@dataclass(repr=False)
class Report:
    """What `verify` found. A report is `ok`, and true, only if something was compared and nothing differed."""

    outputs: list[OutputReport] = field(default_factory=list)
    #: How many sets of inputs were compared.
    runs: int = 0
    #: The name and version of the runtime that ran the file. Empty if it could not load the file.
    engine: str = ""
    #: For each dynamic axis, the sizes at which it was compared. Empty where the caller gave the inputs.
    sizes: dict[str, list[int]] = field(default_factory=dict)
    #: What kept the comparison from being made.
    problems: list[str] = field(default_factory=list)
    #: What the comparison could not cover.
    notes: list[str] = field(default_factory=list)
    #: The first op that differs, and the error of each op. Both are set only if the model was compared op by op.
    divergence: Divergence | None = None
    layers: list[LayerError] = field(default_factory=list)
    #: For a file of a lower precision than its source: that precision, and the `relative_error` that is allowed.
    precision: str | None = None
    allowed_error: float | None = None
    #: Whether no inputs were found that the source accepts.
    lacks_inputs: bool = False
    #: The default tolerance for the dtypes that the source computes in.
    default_tolerance: float = 0.0
    #: The files that were compared. `plot` and `save_case` refuse to overwrite them.
    compared_files: list[Path] = field(default_factory=list, compare=False)

    @property
    def ok(self) -> bool:
        return self.runs > 0 and not self.problems and all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Returns the report as data for JSON, in which a number that is not finite becomes None."""
        divergence = self.divergence and {k: v for k, v in vars(self.divergence).items() if k != "case"}
        members = {name: getattr(self, name) for name in ("ok", "runs", "engine", "sizes", "problems", "notes")}
        members |= {"precision": self.precision, "allowed_error": self.allowed_error}
        members["outputs"] = [{**vars(output), "ok": output.ok} for output in self.outputs]
        members |= {"divergence": divergence, "layers": [*map(vars, self.layers)]}
        return json.loads(json.dumps(members), parse_constant=lambda name: None)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws `layers` as PNG, SVG or PDF. It needs matplotlib."""
        kind = picture_format(Path(path))
        if not self.layers:
            raise ConversionError("there is nothing to draw, since no op was compared: verify with locate=True")
        check_inputs_survive(self.compared_files, [Path(path)])
        with atomic_write(Path(path)) as file:
            draw(self.layers, self.divergence, self.default_tolerance, file, kind, self.precision)

    def save_case(self, folder: str | os.PathLike[str]) -> None:
        """Writes `model.onnx`, `inputs.npz` and `expected.npz` for the op that differs."""
        if self.divergence is None or (case := self.divergence.case) is None:
            raise ConversionError("there is no case to save, since no op's nodes were found to differ")
        model, inputs, expected = (Path(folder, name) for name in CASE_FILES)
        check_inputs_survive(self.compared_files, [model, inputs, expected])
        make_folder_for(model)
        with atomic_write(model) as file, saving_arrays(case.inputs, inputs), saving_arrays(case.expected, expected):
            file.write(case.model.SerializeToString())

    def __repr__(self) -> str:
        """Returns a summary that is short enough for pytest to show whole after `assert report.ok, report`."""
        if len(whole := str(self)) <= _MAX_REPR_LENGTH:
            return whole
        differing = [output for output in self.outputs if not output.ok]
        if differing:
            size = f" by {differing[0].max_error:.2g}" if differing[0].max_error else ""
            summary = f"{differing[0].name} differs{size}"
        else:
            summary = self.problems[0] if self.problems else "print it for more"
        lines = [f"{self._heading}: {summary}"]
        if self.divergence is not None:
            first, *_, cause = self.divergence.lines()
            lines += first, cause.strip()
        elif differing:
            lines.append(differing[0].problems[0])
        lines = [*map(printable, lines)]
        if len(lines) > 1:
            lines[0] = _cut(lines[0], 70)
        return _cut("\n".join(lines), _MAX_REPR_LENGTH)

    @property
    def _heading(self) -> str:
        runs = "1 run" if self.runs == 1 else f"{self.runs} runs"
        if self.runs and self.precision is not None:
            runs += f" in {self.precision}"
        if self.runs and self.allowed_error is not None:
            runs += f", which may be off by {percent(self.allowed_error)}"
        return f"Parity: {'matches the source' if self.ok else 'FAILED'} ({runs})"

    def _worst_layers(self) -> list[str]:
        worst = sorted((x for x in self.layers if x.own_error), key=lambda x: -x.own_error)[:_LAYERS_SHOWN]
        lines = (f"    {x.op_type} at {x.path}: adds {percent(x.own_error)}, to {percent(x.error)}" for x in worst)
        return ["  the layers that lose most:", *lines] if worst and self.precision is not None else []

    def __str__(self) -> str:
        lines = [self._heading]
        lines += [f"  {problem}" for problem in self.problems[:_PROBLEMS_SHOWN]]
        if len(self.problems) > _PROBLEMS_SHOWN:
            lines.append(f"  and {len(self.problems) - _PROBLEMS_SHOWN} more such problems")
        for output in self.outputs if self.runs else ():
            if self.precision is not None:
                lines.append(f"  {output.name}: {'ok' if output.ok else 'differs'}, {output.loss_figures}")
                lines += [f"    {problem}" for problem in output.problems]
            elif output.ok and not output.compared_by_value:
                matches = "its dtype and shape match, and roughly its distribution"
                lines.append(f"  {output.name}: random, so not compared by value; {matches}")
            elif output.ok:
                exact = "identical apart from ties" if output.excused else "identical"
                error = f"largest error {output.max_error:.2g} on values up to {output.scale:.2g}"
                error += ", which a note below explains" if output.excused and self.ok else ""
                lines.append(f"  {output.name}: ok, {error if output.max_error else exact}")
            else:
                lines.append(f"  {output.name}: differs in {len(output.problems)} of {self.runs} runs")
                lines += [f"    {problem}" for problem in output.problems[:3]]
        lines += [f"  {line}" for line in (self.divergence.lines() if self.divergence else ())]
        lines += self._worst_layers()
        lines += [f"  axis {axis}: sizes {', '.join(map(str, sizes))}" for axis, sizes in self.sizes.items() if sizes]
        lines += [f"  checked in {self.engine}"] if self.engine else []
        lines += [f"  note: {note}" for note in self.notes]
        return "\n".join(map(printable, lines))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
