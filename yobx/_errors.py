"""The exceptions that yobx raises."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

from yobx._text import printable

_PLACES_SHOWN = 5


class ConversionError(Exception):
    """yobx cannot write a file that gives the source's answers. The message says why."""

    #: The arguments of `to_onnx` that get past this refusal, if any do. The message ends with them.
    remedy: Mapping[str, Any] = MappingProxyType({})
    #: Says what would still be in the way, where a remedy was tried and is not enough.
    sequel = ""

    def with_remedy(self, **arguments: Any) -> Self:
        self.remedy = arguments
        return self

    @property
    def reason(self) -> str:
        """The message without its remedy."""
        return super().__str__()

    def ending_with(self, introduction: str, line: str) -> str:
        """Returns the message, with the remedy in the form of a `line` to paste."""
        condition = "If you trust the file, use" if "trust_code" in self.remedy else "To get past this, use"
        return f"{self.reason}\n{condition} {introduction}:\n    {line}"

    def __str__(self) -> str:
        if self.remedy:
            return self.ending_with("these arguments", as_arguments(self.remedy))
        return f"{self.reason}\n{self.sequel}" if self.sequel else self.reason


def as_arguments(values: Mapping[str, Any]) -> str:
    return printable(", ".join(f"{name}={value!r}" for name, value in values.items()))


class ArgumentError(ConversionError, ValueError):
    """An error that the caller's own arguments cause."""


class UndeclaredInputs(ArgumentError):
    """A model file does not declare the dtypes of its inputs, and yobx cannot safely assume floats."""


class MissingFramework(ConversionError):
    """A front end needs a package that is not installed. The message names the extra that has it."""

    @classmethod
    def for_extra(cls, need: str, extra: str) -> MissingFramework:
        """`need` says what needs which package. The command has a path, since yobx is not on PyPI."""
        command = f'pip install "/path/to/clone[{extra}]"'
        return cls(f"{need}, which is not installed: install yobx with its extra [{extra}], as in `{command}`")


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

    def __init__(self, refusals: Sequence[Refusal], advice: str = "", rule: str = "") -> None:
        """`rule` says why such ops are refused. `advice` says what to do, unless a cut gets past them."""
        super().__init__(refusals, advice, rule)
        self.refusals = tuple(refusals)
        self._advice, self._rule = advice, rule

    @property
    def reason(self) -> str:
        is_cut_off = self.remedy.keys() & {"inputs", "outputs"}
        advice = (
            "A cut can leave out what prepares the model's inputs or encodes its results."
            if is_cut_off
            else self._advice
        )
        return "\n".join(filter(None, (self.listing, self._rule, advice))).rstrip()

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
