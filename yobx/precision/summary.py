"""What lowering the precision has gained, and what it has cost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.filesize import decimal

from yobx._text import percent, printable
from yobx.parity.report import OutputReport
from yobx.precision.request import INT8

_NAMES_SHOWN = 20


@dataclass(frozen=True)
class PrecisionSummary:
    precision: str
    max_error: float
    #: The bytes of the file in the source's precision, and in this one.
    size_before: int
    size_after: int
    #: The seconds that one run of each of the two files took in `engine`.
    latency_before: float
    latency_after: float
    engine: str
    #: Each output has a `relative_error`, a `cosine` and, if it may hold the scores of classes, a `top1_agreement`.
    outputs: Sequence[OutputReport]
    #: Says which inputs the error was measured on.
    measured_on: str
    #: Whether yobx made those inputs up.
    inputs_were_generated: bool
    #: The layers that were put back in float32, and those that compute in float32 with weights that are stored low.
    kept_layers: Sequence[str] = ()
    kept_arithmetic: Sequence[str] = ()

    @property
    def error(self) -> float:
        """The error of the worst output."""
        return max((output.relative_error or 0.0 for output in self.outputs), default=0.0)

    @property
    def warnings(self) -> list[str]:
        """Says in a sentence how the file differs from its source, and then which layers were kept."""
        trade = f"In {self.precision}, the error is {percent(self.error)} on {self.measured_on}."
        return [
            trade,
            *map(str.capitalize, self._limits),
            *(f"{heading.capitalize()}: {', '.join(names)}" for heading, names in self._kept()),
        ]

    def __str__(self) -> str:
        before, after = (f"{1000 * seconds:.3g} ms" for seconds in (self.latency_before, self.latency_after))
        lines = [
            f"size: {decimal(self.size_before)} before, {decimal(self.size_after)} after",
            *(f"{output.name}: {output.loss_figures}" for output in self.outputs),
            f"measured on {self.measured_on}",
            *self._limits,
            f"latency in {self.engine}: {before} before, {after} after",
        ]
        for heading, names in self._kept():
            lines += f"{heading}:", *(f"  {name}" for name in names)
        title = f"Precision: {self.precision}, within an error of {percent(self.max_error)}"
        return "\n  ".join(map(printable, [title, *lines]))

    @property
    def _limits(self) -> list[str]:
        limits = ["the file is for finite inputs in the range of the calibration data"] * (self.precision == INT8)
        if self.size_after >= self.size_before:
            limits.append("the file is no smaller, since the added nodes outweigh what its few weights save")
        return limits

    def _kept(self) -> Iterator[tuple[str, list[str]]]:
        kinds = ("kept in float32", self.kept_layers), ("arithmetic kept in float32", self.kept_arithmetic)
        for heading, names in kinds:
            more = [f"and {len(names) - _NAMES_SHOWN} more"] if len(names) > _NAMES_SHOWN else []
            if names:
                yield heading, [*names[:_NAMES_SHOWN], *more]
