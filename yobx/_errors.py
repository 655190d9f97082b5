"""The exceptions that yobx raises."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from yobx._text import printable

_PLACES_SHOWN = 5


class ConversionError(Exception):
    """yobx cannot write a file that gives the source's answers. The message says why."""


class ArgumentError(ConversionError, ValueError):
    """An error that the caller's own arguments cause."""


class UndeclaredInputs(ArgumentError):
    """A model file does not declare the dtypes of its inputs, and yobx cannot safely assume floats."""


class MissingFramework(ConversionError):
    """A front end needs a package that is not installed. The message names the extra that has it."""


class UnknownDtype(ConversionError):
    """A value's dtype was needed but is unknown, because the value comes from a node that yobx has no inference for."""


class UnknownRank(ConversionError):
    """The rank of a value was needed, and is known only at run time."""

    def __init__(self, value: str) -> None:
        super().__init__("the rank of its input must be known at conversion time")
        self.value = value


@dataclass(frozen=True)
class Refusal:
    """An op that cannot be converted, with its place in the model and the reason."""

    op_type: str
    path: str
    reason: str
    line: str | None = None


class UnsupportedOpsError(ConversionError):
    """Some ops cannot be converted. The message lists them all, grouped by type and reason, and may add advice."""

    def __init__(self, refusals: Sequence[Refusal], advice: str = "") -> None:
        super().__init__(refusals, advice)
        self.refusals = tuple(refusals)
        self._advice = advice

    def __str__(self) -> str:
        return f"{self.listing}\n{self._advice}".rstrip()

    @property
    def listing(self) -> str:
        """Returns the message without the advice."""
        groups: dict[tuple[str, str], list[Refusal]] = defaultdict(list)
        for refusal in self.refusals:
            groups[refusal.op_type, refusal.reason].append(refusal)
        count = len(self.refusals)
        lines = [f"{count} {'ops' if count > 1 else 'op'} cannot be converted:"]
        for (op_type, reason), group in groups.items():
            lines.append(f"  {op_type} ({len(group)}x): {reason}")
            for refusal in group[:_PLACES_SHOWN]:
                lines.append(f"    at {refusal.path} ({refusal.line})" if refusal.line else f"    at {refusal.path}")
            if len(group) > _PLACES_SHOWN:
                lines.append(f"    and {len(group) - _PLACES_SHOWN} more")
        return "\n".join(map(printable, lines))
