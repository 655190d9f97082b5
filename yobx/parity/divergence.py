"""The report's entries for the first op at which a file differs from its source, and for the error of each op."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from yobx._text import printable

CASE_FILES = ("model.onnx", "inputs.npz", "expected.npz")
_MAX_LISTED = 8


@dataclass(frozen=True)
class Case:
    """A reproduction of a divergence: the nodes of one op, the source's inputs to that op, and the source's result."""

    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]


@dataclass
class LayerError:
    """The errors of one source op.

    For floats they are shares of the op's largest value. For other dtypes they are the share of elements that differ.
    """

    op_type: str
    path: str
    #: The error including those of the ops before it.
    error: float = 0.0
    #: The error when the op gets the source's own values as its inputs.
    own_error: float = 0.0


@dataclass(frozen=True)
class Divergence:
    """Where a file first differs from its source, and why."""

    #: "converter", "pass", "file", "optimizer", "kernel", "engine", "source", "tie" or "rounding".
    cause: str
    explanation: str
    #: The names and shapes of the inputs on which it was found.
    inputs: str
    #: The source op, if one could be named.
    op_type: str | None = None
    path: str | None = None
    line: str | None = None
    #: For each loop around the op, the iteration, counted from 0.
    iterations: tuple[int, ...] = ()
    #: Other source ops that the same nodes compute. Any of them may be the wrong one.
    fused_with: list[str] = field(default_factory=list)
    #: The ONNX nodes that compute the op.
    nodes: list[str] = field(default_factory=list)
    #: The largest absolute error, and the largest expected value.
    error: float = 0.0
    scale: float = 0.0
    problem: str | None = None
    case: Case | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return "\n".join(map(printable, self.lines()))

    def lines(self) -> Iterator[str]:
        if self.op_type is None:
            yield f"On {self.inputs}, {self.problem}" if self.problem else f"No op differs, on {self.inputs}"
        else:
            heading = "First op that differs" if self.cause in ("tie", "rounding") else "First wrong op"
            loops = f", in iteration {' / '.join(map(str, self.iterations))}" if self.iterations else ""
            line = f" ({self.line})" if self.line else ""
            yield f"{heading}: {self.op_type} at {self.path}{line}{loops}"
            if self.fused_with:
                yield f"  or, since the file has no value between them: {_short_list(self.fused_with)}"
            yield f"  ONNX nodes: {_short_list(self.nodes) or 'none of its own: it was folded, or left out'}"
            size = f"{self.error:.2g} on values up to {self.scale:.2g}; " if self.error else ""
            yield f"  error on {self.inputs}: {size}{self.problem}"
        yield f"  cause: {self.explanation}"


def _short_list(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more
