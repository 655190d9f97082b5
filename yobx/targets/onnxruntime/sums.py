"""The `sums` pass: a float sum that is long, or may be long at run time, is computed in float64.

    ReduceMean(x)    becomes   float32(ReduceMean(float64(x))), as do the other sums and GlobalAveragePool
    Softmax(x)       becomes   y / ReduceSum(y), for y = Softmax(x), and LogSoftmax likewise

onnxruntime adds one element after another, so its float32 error grows with the length: the mean of a white 512 x 512
image is off by 5e-4 of its value. The frameworks add in a tree. Up to the lengths below, the error is at most 5e-6.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32, FLOAT64, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, product
from yobx.passes.analysis.patterns import NoMatch, constant_axes, number

_SUMS = frozenset(f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Mean", "Sum", "SumSquare"))
#: Along the last axes the kernel keeps several partial sums, so it stays accurate for longer than along the others.
_LONGEST_ROW, _LONGEST_COLUMN = 1024, 256
#: Softmax and RMS normalisation only divide by their sums, so no subtraction magnifies the error.
_LONGEST_DIVISOR = 4096
#: Runtimes sum a float16 pool or Softmax in float32, and rounding the result hides the error of a sum this many times
#: as long. A reduction gets no such slack, since a runtime may keep its running sum in float16.
_FLOAT16_SLACK = 256
#: The operators that may come between an attention's Softmax and its product with the values.
_MASKING = ("Cast", "Mul", "Reshape", "Transpose", "Where")
#: How many nodes `_leads_only_to` follows a result through.
_FURTHEST_READER = 8


def widen_sums(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind not in _SUMS and node.kind not in ("GlobalAveragePool", "Softmax", "LogSoftmax"):
        return None
    x = Term(g, node.operands[0])
    if not is_float(x.dtype) or x.dtype == FLOAT64 or not _is_long(g, node):
        return None
    # A sum that is only tested for NaN does not have to be accurate.
    if _leads_only_to(g, node, ends=("IsNaN",), through=("Add", "ReduceSum", "Sub")):
        return None
    if node.kind in _SUMS:
        return g.op.Cast(editor.repeat_node(g, node, [x.float64().name, *node.operands[1:]])[0], to=x.dtype)
    if node.kind == "GlobalAveragePool":
        total = x.float64().sum(*range(2, x.rank), keepdims=True)
        return (total / product(x.sizes[2:]).float64()).cast(x.dtype).name
    # An attention's Softmax stays: the MatMul after it sums just as many float32 terms, in the frameworks too.
    return None if _leads_only_to(g, node, ends=("MatMul",), through=_MASKING) else _renormalised(g, node)


def _renormalised(g: GraphBuilder, softmax: Node) -> str:
    """Corrects a float32 Softmax or LogSoftmax by its float64 sum. This costs a fraction of a float64 Softmax."""
    x = softmax.operands[0]
    axes = [softmax.settings.get("axis", -1)]
    (y,) = editor.repeat_node(g, softmax, [g.op.Cast(x, to=FLOAT32)])
    is_log = softmax.kind == "LogSoftmax"
    total = g.op.ReduceSum(g.op.Cast(g.op.Exp(y) if is_log else y, to=FLOAT64), axes)
    y = g.op.Sub(y, g.op.Cast(g.op.Log(total), to=FLOAT32)) if is_log else g.op.Div(y, g.op.Cast(total, to=FLOAT32))
    return g.op.Cast(y, to=g.get_type(x))


def _is_long(g: GraphBuilder, node: Node) -> bool:
    """Whether the node may sum more elements than its float32 kernel sums accurately."""
    shape = g.get_shape(node.operands[0])
    if shape is None:
        return True
    sizes = [size if isinstance(size, int) else math.inf for size in shape]
    slack = _FLOAT16_SLACK if g.get_type(node.operands[0]) == FLOAT16 and node.kind not in _SUMS else 1
    if node.kind.endswith("Softmax"):
        return sizes[node.settings.get("axis", -1)] > _LONGEST_DIVISOR * slack
    axes = _summed_axes(g, node, len(sizes))
    is_row = all(size == 1 or axis in axes for axis, size in enumerate(sizes) if axis > min(axes, default=0))
    # GlobalAveragePool runs in a layout that has the channels last.
    longest = _LONGEST_ROW if is_row and node.kind in _SUMS else _LONGEST_COLUMN
    square = editor.producer(g, node.operands[0], "Pow")
    if is_row and square is not None and number(g, square.operands[1]) == 2:  # This is the sum of an RMS norm.
        longest = _LONGEST_DIVISOR
    return math.prod(sizes[axis] for axis in axes) > longest * slack


def _summed_axes(g: GraphBuilder, node: Node, rank: int) -> Sequence[int]:
    """Returns the axes that the node sums over, or all axes if it names none or names them only at run time."""
    if node.kind == "GlobalAveragePool":
        return range(2, rank)
    try:
        return constant_axes(g, node)
    except NoMatch:
        return range(rank)


def _leads_only_to(
    g: GraphBuilder, node: Node, ends: Sequence[str], through: Sequence[str], steps: int = _FURTHEST_READER
) -> bool:
    """Whether every use of the node's result reaches one of `ends` within a few operators of the kinds `through`."""
    readers = [reader for reader in editor.consumers(g, node.results[0]) if reader.kind != "Shape"]
    return steps > 0 and all(
        reader.kind in ends or (reader.kind in through and _leads_only_to(g, reader, ends, through, steps - 1))
        for reader in readers
    )
