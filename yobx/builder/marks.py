"""Marks: what the source promises of an op, where ONNX's specification is silent or runtimes stray from it.

A converter writes the plain ONNX node and marks it. A target then adds a guard if its runtime needs one:

    with marked(g, Mark.PROPAGATES_NAN):
        y = g.op.ReduceMax(x, axes)

A target reads the marks in its `before_optimization` passes. The copy that `editor.repeat_node` makes has none, and
neither has a file.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from enum import Flag, auto
from typing import Protocol, cast

from yobx.builder.protocol import GraphBuilderProtocol


class Mark(Flag):
    NONE = 0
    #: Integer operands may have any value. The result is exact, and wraps around on overflow.
    EXACT_INTEGERS = auto()
    #: A NaN among the operands makes the results that depend on it NaN. An infinity counts as the number that it is.
    #: ArgMax and ArgMin give the position of the first NaN.
    PROPAGATES_NAN = auto()
    #: A NaN never wins a comparison: ArgMax passes over it, and a scatter leaves in place the element that is there.
    SKIPS_NAN = auto()
    #: TopK ranks NaN above infinity, and 0.0 above -0.0.
    TOTAL_ORDER = auto()
    #: An operand or the result may have no elements. The mean of none is NaN, and their maximum is the lowest value.
    MAY_BE_EMPTY = auto()
    #: The node is part of a rounding that differs from that of the QuantizeLinear after it only between two levels.
    SETTLES_TIES = auto()
    #: That rounding and that QuantizeLinear disagree on round numbers, such as pixels.
    TIES_ON_ROUND_NUMBERS = auto()


class _MarkingBuilder(Protocol):
    def marking(self, marks: Mark) -> AbstractContextManager[None]: ...


def marked(g: GraphBuilderProtocol, marks: Mark) -> AbstractContextManager[None]:
    """Gives these marks to each node that is added inside the block, in `g` or in a subgraph."""
    return cast(_MarkingBuilder, g).marking(marks)
