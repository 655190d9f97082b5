"""What `verify` found."""

from __future__ import annotations

from dataclasses import dataclass, field

from yobx._text import printable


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

    @property
    def ok(self) -> bool:
        return self.runs > 0 and not self.problems and all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "matches the source" if self.ok else "FAILED"
        lines = [f"Parity: {verdict} ({self.runs} run{'s' * (self.runs != 1)})"]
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
        lines += [f"  axis {axis}: sizes {', '.join(map(str, sizes))}" for axis, sizes in self.sizes.items() if sizes]
        lines += [f"  note: {note}" for note in self.notes]
        return "\n".join(map(printable, lines))
