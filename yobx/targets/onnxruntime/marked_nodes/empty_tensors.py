"""Guards for tensors without elements, on which onnxruntime's kernels fail or give other results than the source."""

from __future__ import annotations

from typing import Any

import numpy as np

from yobx.builder import editor
from yobx.builder.axes import END, size_of, vector
from yobx.builder.dtypes import FLOAT32, is_integer
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.shape_rules import window_geometry
from yobx.lowering.reductions import reduced_count
from yobx.lowering.terms import Term, maximum
from yobx.lowering.terms import vector as term_vector
from yobx.targets.onnxruntime.marked_nodes.reductions import reduce_like


def mean(g: GraphBuilder, node: Node) -> str | None:
    """The kernel gives 0 for the mean of nothing. This multiplies by `count / count`, which is 1 or NaN."""
    x, axes = node.operands
    count = reduced_count(g, x, axes)
    if g.get_constant(count):
        return None
    result, count = reduce_like(g, node, x), g.op.Cast(count, to=FLOAT32)
    return g.op.Mul(result, g.op.Cast(g.op.Div(count, count), to=g.get_type(x)))


def extreme(g: GraphBuilder, node: Node) -> str | None:
    """A narrow or unsigned integer runs in a wider kernel, whose result for no elements would wrap when cast back."""
    x, axes = node.operands
    dtype = g.get_type(x)
    if not is_integer(dtype) or (dtype.kind == "i" and dtype.itemsize >= 4):
        return None
    is_empty = g.op.Equal(reduced_count(g, x, axes), 0)
    known, limits = g.get_constant(is_empty), np.iinfo(dtype)
    if known is not None and not known:
        return None
    identity = dtype.type(limits.min if node.kind == "ReduceMax" else limits.max)
    return g.op.Where(is_empty, identity, reduce_like(g, node, x))


def pool(g: GraphBuilder, node: Node) -> str | None:
    """On an axis that is shorter than the window, the kernel gives one result where there should be none."""
    x, shape = node.operands[0], g.get_shape(node.results[0])
    if shape is None:
        return None
    ends: dict[int, Any] = {}
    for axis, (size, reach, stride, padding) in enumerate(window_geometry(editor.as_call(g, node)), start=2):
        shortest = reach - padding
        if min(shortest, stride) > 1 and not isinstance(size, int):
            ends[axis] = g.op.Div(g.op.Add(size_of(g, x, axis), stride - shortest), stride)
    if not ends:
        return None
    (pooled,) = editor.repeat_node(g, node, node.operands)
    # The inferred sizes follow the specification. If the kernel's result kept them, the Slice would look redundant.
    fresh = editor.symbols(g).fresh
    editor.fact(g, pooled).shape = tuple(fresh() if i in ends or n is None else n for i, n in enumerate(shape))
    axes = range(2, len(shape))
    return g.op.Slice(pooled, [0] * len(axes), vector(g, [ends.get(axis, END) for axis in axes]), list(axes))


def matmul(g: GraphBuilder, node: Node) -> str | None:
    """Turns a vector into a matrix, since with a vector the kernel fails on empty operands."""
    x, y = node.operands
    added = [axis for axis, operand in ((-2, x), (-1, y)) if g.get_rank(operand) == 1]
    if not added:
        return None
    x = g.op.Unsqueeze(x, [0]) if -2 in added else x
    y = g.op.Unsqueeze(y, [1]) if -1 in added else y
    return g.op.Squeeze(g.op.MatMul(x, y), added)


def resize(g: GraphBuilder, node: Node) -> str:
    """Given sizes, the kernel divides by the batch size. So an empty batch gets a row, which is cut off again."""
    x, sizes = Term(g, node.operands[0]), Term(g, node.operands[3])
    batch, padded = x.size(0), x.pad(0, 0, _one_if_empty(x, 0))
    (y,) = editor.repeat_node(g, node, [padded.name, None, None, term_vector(padded.size(0), sizes[1:]).name])
    return Term(g, y)[:batch].name


def fourier_transform(g: GraphBuilder, node: Node) -> str:
    """The kernel divides by the number of rows and by their length, so it gets at least one of each.

    It also runs in float64. In float32 it loses three digits where the length is no power of two.
    """
    rows = Term(g, node.operands[0])
    filled = rows.float64().pad(0, 0, _one_if_empty(rows, 0)).pad(1, 0, _one_if_empty(rows, 1))
    (y,) = editor.repeat_node(g, node, [filled.name, *node.operands[1:]])
    return Term(g, y)[: rows.size(0), : rows.size(1)].cast(rows.dtype).name


def _one_if_empty(x: Term, axis: int) -> Term:
    return maximum(1 - x.size(axis), 0)
