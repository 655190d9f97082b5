"""What `verify` found."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.output.arrays import saving_arrays
from yobx.output.atomic import make_folder_for, writing
from yobx.output.protection import check_inputs_survive
from yobx.parity.divergence import CASE_FILES, Divergence, LayerError
from yobx.parity.plotting import draw, picture_format

_PYTEST_SHOWS = 240


@dataclass
class OutputReport:
    """One output, over all runs."""

    name: str
    #: The largest absolute error, and the largest expected value in the run that had it.
    max_error: float = 0.0
    scale: float = 0.0
    #: One line for each run in which it differed.
    problems: list[str] = field(default_factory=list)
    #: False for a random output, of which only the dtype and the shape were compared.
    compared_by_value: bool = True

    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass(repr=False)
class Report:
    """True, and `ok`, only if something was compared and nothing differed."""

    outputs: list[OutputReport] = field(default_factory=list)
    #: How many sets of inputs were compared.
    runs: int = 0
    #: For each dynamic axis, the sizes at which it was compared. Empty where the caller gave the inputs.
    sizes: dict[str, list[int]] = field(default_factory=dict)
    #: What kept the comparison from being made.
    problems: list[str] = field(default_factory=list)
    #: What the comparison could not cover.
    notes: list[str] = field(default_factory=list)
    #: Where the two part, and the error of each op, if that was looked for.
    divergence: Divergence | None = None
    layers: list[LayerError] = field(default_factory=list)
    #: The default tolerance for the dtypes that the source computes in.
    _limit: float = 0.0
    #: A plot or a case must not replace these.
    _compared_files: list[Path] = field(default_factory=list, compare=False)

    @property
    def ok(self) -> bool:
        return self.runs > 0 and not self.problems and all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """As JSON can hold it. A number that is not finite is None."""
        found = self.divergence and {k: v for k, v in vars(self.divergence).items() if k != "case"}
        members = {name: getattr(self, name) for name in ("ok", "runs", "sizes", "problems", "notes")}
        members["outputs"] = [{**vars(output), "ok": output.ok} for output in self.outputs]
        members |= {"divergence": found, "layers": [*map(vars, self.layers)]}
        return json.loads(json.dumps(members), parse_constant=lambda name: None)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws `layers` as PNG, SVG or PDF. It needs matplotlib."""
        kind = picture_format(Path(path))
        if not self.layers:
            raise ConversionError("there is nothing to draw, since no op was compared: verify with locate=True")
        check_inputs_survive(self._compared_files, [Path(path)])
        with writing(Path(path)) as file:
            draw(self.layers, self.divergence, self._limit, file, kind)

    def save_case(self, folder: str | os.PathLike[str]) -> None:
        """Writes `model.onnx`, `inputs.npz` and `expected.npz` for the op that differs."""
        if self.divergence is None or (case := self.divergence.case) is None:
            raise ConversionError("there is no case to save, since no op's nodes were found to differ")
        model, inputs, expected = (Path(folder, name) for name in CASE_FILES)
        check_inputs_survive(self._compared_files, [model, inputs, expected])
        make_folder_for(model)
        with writing(model) as file, saving_arrays(case.inputs, inputs), saving_arrays(case.expected, expected):
            file.write(case.model.SerializeToString())

    def __repr__(self) -> str:
        """What pytest shows for `assert report.ok, report`. It would cut the middle out of a longer text."""
        if len(whole := str(self)) <= _PYTEST_SHOWS:
            return whole
        differing = [output for output in self.outputs if not output.ok]
        lines = [f"{x.name} differs{f' by {x.max_error:.2g}' if x.max_error else ''}" for x in differing[:1]]
        lines = [f"{self._heading}: {(lines or self.problems or ['print it for more'])[0]}"]
        if self.divergence is not None:
            first, *_, cause = self.divergence.lines()
            lines += first, cause.strip()
        elif differing:
            lines.append(differing[0].problems[0])
        lines = [*map(printable, lines)]
        if len(lines) > 1:
            lines[0] = _cut(lines[0], 70)
        return _cut("\n".join(lines), _PYTEST_SHOWS)

    @property
    def _heading(self) -> str:
        return f"Parity: {'matches the source' if self.ok else 'FAILED'} ({self.runs} run{'s' * (self.runs != 1)})"

    def __str__(self) -> str:
        lines = [self._heading]
        lines += [f"  {problem}" for problem in self.problems]
        for output in self.outputs if self.runs else ():
            if output.ok and not output.compared_by_value:
                lines.append(f"  {output.name}: random, so not compared by value; its dtype and shape match")
            elif output.ok:
                error = f"largest error {output.max_error:.2g} on values up to {output.scale:.2g}"
                lines.append(f"  {output.name}: ok, {error if output.max_error else 'identical'}")
            else:
                lines.append(f"  {output.name}: differs in {len(output.problems)} of {self.runs} runs")
                lines += [f"    {problem}" for problem in output.problems[:3]]
        lines += [f"  {line}" for line in (self.divergence.lines() if self.divergence else ())]
        lines += [f"  axis {axis}: sizes {', '.join(map(str, sizes))}" for axis, sizes in self.sizes.items() if sizes]
        lines += [f"  note: {note}" for note in self.notes]
        return "\n".join(map(printable, lines))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
