"""Where a file and its source part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from yobx._text import printable

CASE_FILES = ("model.onnx", "inputs.npz", "expected.npz")
_SHOWN = 8


@dataclass(frozen=True)
class Case:
    """The nodes of one op, the source's inputs to that op, and the source's result."""

    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]


@dataclass
class LayerError:
    """Both errors are shares of the op's largest value. For what is no float, they are shares of its elements."""

    op_type: str
    path: str
    #: With the errors of the ops before it, and on the source's own inputs.
    error: float = 0.0
    own_error: float = 0.0


@dataclass(frozen=True)
class Divergence:
    #: "converter", "pass", "file", "optimizer", "kernel", "engine", "source", "tie" or "rounding".
    cause: str
    explanation: str
    #: The sizes of the inputs on which it was found.
    inputs: str
    #: The source op, if one could be named.
    op_type: str | None = None
    path: str | None = None
    line: str | None = None
    #: For each loop around the op, the iteration, counted from 0.
    iterations: tuple[int, ...] = ()
    #: The further source ops that the same nodes compute. Any of them may be the wrong one.
    fused_with: list[str] = field(default_factory=list)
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
            yield f"{heading}: {self.op_type} at {self.path}{f' ({self.line})' if self.line else ''}{loops}"
            if self.fused_with:
                yield f"  or, since the file has no value between them: {_some(self.fused_with)}"
            yield f"  ONNX nodes: {_some(self.nodes) or 'none of its own: it was folded, or left out'}"
            size = f"{self.error:.2g} on values up to {self.scale:.2g}; " if self.error else ""
            yield f"  error on {self.inputs}: {size}{self.problem}"
        yield f"  cause: {self.explanation}"


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else "")
