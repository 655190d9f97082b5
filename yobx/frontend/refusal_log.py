"""The record of the ops that a walk refused or dropped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from yobx._errors import Refusal, UnsupportedOpsError
from yobx._text import printable
from yobx.builder.provenance import Origin


class RefusalLog:
    def __init__(self) -> None:
        #: Maps each refusal to the exception behind it, if a bug in its converter caused it.
        self._refusals: dict[Refusal, Exception | None] = {}
        #: Maps an op type to the paths of its dropped ops, in order.
        self._dropped: dict[str, dict[str, None]] = {}

    def refuse(self, origin: Origin, reason: str, bug: Exception | None = None) -> None:
        self._refusals.setdefault(Refusal(origin.op_type, origin.path, reason, origin.line()), bug)

    def drop(self, op_type: str, path: str) -> None:
        """Notes an op that the file leaves out because it only has a side effect, such as printing."""
        self._dropped.setdefault(op_type, {})[path] = None

    @property
    def count(self) -> int:
        return len(self._refusals)

    def keep_first(self, count: int) -> None:
        """Forgets the later refusals. A converter calls this before it converts a body a second time."""
        self._refusals = dict(list(self._refusals.items())[:count])

    def raise_if_any(self, advice: Callable[[Sequence[str]], str]) -> None:
        if refusals := list(self._refusals):
            first_bug = next(filter(None, self._refusals.values()), None)
            raise UnsupportedOpsError(refusals, advice([refusal.op_type for refusal in refusals])) from first_bug

    def warnings(self) -> Iterator[str]:
        for op_type, paths in self._dropped.items():
            first = printable(next(iter(paths)))
            yield f"Dropped {op_type} ({len(paths)}x, first at {first}): the file does not run it."
