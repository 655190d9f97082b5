"""The exceptions that yobx raises."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from yobx._text import printable

_PLACES_SHOWN = 5


class ConversionError(Exception):
    """yobx cannot write a file that keeps its promise. The message says why."""


class ArgumentError(ConversionError, ValueError):
    """A refusal that the caller's own arguments cause."""


class UndeclaredInputs(ArgumentError):
    """A file does not say which dtypes its model takes."""


class UnknownDtype(ConversionError):
    """Something asked for the dtype of a value that follows from an unknown node."""


@dataclass(frozen=True)
class Refusal:
    """One op that stands in the way."""

    op_type: str
    path: str
    reason: str
    line: str | None = None


class UnsupportedOpsError(ConversionError):
    """Lists every op that stands in the way, grouped by type and reason."""

    def __init__(self, refusals: Sequence[Refusal], advice: str = "") -> None:
        super().__init__(refusals, advice)
        self.refusals = tuple(refusals)
        self._advice = advice

    def __str__(self) -> str:
        return f"{self.listing}\n{self._advice}".rstrip()

    @property
    def listing(self) -> str:
        groups: dict[tuple[str, str], list[Refusal]] = defaultdict(list)
        for refusal in self.refusals:
            groups[refusal.op_type, refusal.reason].append(refusal)
        count = len(self.refusals)
        lines = [f"{count} op{'s' * (count > 1)} cannot be converted:"]
        for (op_type, reason), group in groups.items():
            lines.append(f"  {op_type} ({len(group)}x): {reason}")
            lines += [f"    at {r.path}" + (f" ({r.line})" if r.line else "") for r in group[:_PLACES_SHOWN]]
            if len(group) > _PLACES_SHOWN:
                lines.append(f"    and {len(group) - _PLACES_SHOWN} more")
        return "\n".join(map(printable, lines))
