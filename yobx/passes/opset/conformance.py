"""The `conformance` pass keeps sizes of 0 from the operators that forbid them, so that a file runs on any runtime.

    Reshape(x [b, t, 64], [b, -1, 8], allowzero=1)    becomes   Reshape(x, [b, 8 * t, 8], allowzero=1)
    TopK(x, k)                                        becomes   TopK(x, max(k, 1))[..., :k]

onnxruntime accepts a -1 beside a 0, and k = 0, but the specification does not. Constant operands are left as they are.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from yobx.builder import editor
from yobx.builder.axes import END, as_int64, rank_of, resolve_minus_one, static_size_of
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Sizes


def conform_to_specification(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
    if node.kind == "Reshape" and node.settings.get("allowzero"):
        return _reshape_without_minus_one(g, *node.operands)
    return _top_k_of_at_least_one(g, node) if node.kind == "TopK" else None


def _reshape_without_minus_one(g: GraphBuilder, x: str, shape: str) -> str | None:
    target = editor.fact(g, shape).symbolic
    if target is None or -1 not in target:
        return None
    missing = _missing_size(g, x, shape, target)
    if missing is None:
        return g.op.Reshape(x, resolve_minus_one(g, x, shape), allowzero=1)
    place = target.index(-1)
    parts = [g.op.Slice(shape, [0], [place]), missing, g.op.Slice(shape, [place + 1], [END])]
    return g.op.Reshape(x, g.op.Concat(*(part for part in parts if static_size_of(g, part, 0)), axis=0), allowzero=1)


def _missing_size(g: GraphBuilder, x: str, shape: str, target: Sizes) -> str | None:
    """Returns the size that the -1 in `shape` stands for, in fewer nodes than `resolve_minus_one` takes.

    `target` holds the elements of `shape`, as numbers and symbols. Returns None unless `x` has each dynamic size of
    `target`, and the static sizes divide evenly.
    """
    sizes = g.get_shape(x)
    if sizes is None or 0 in (*sizes, *target):
        return None
    # Dynamic sizes that both shapes have cancel out. The other dynamic axes of `x` are factors of the missing size.
    unmatched = Counter(size for size in target if isinstance(size, str))
    remaining_axes = []
    for axis, size in enumerate(sizes):
        if isinstance(size, str) and unmatched[size]:
            unmatched[size] -= 1
        elif isinstance(size, str):
            remaining_axes.append(axis)
    factor, rest = divmod(_static_product(sizes), _static_product(target))
    if rest or unmatched.total():
        return None
    dynamic_sizes = [g.op.Slice(shape, [axis], [axis + 1]) for axis, size in enumerate(target) if isinstance(size, str)]
    least = g.op.Sub(1, g.op.Min(*dynamic_sizes))  # Where the target has a 0, an empty axis of `x` counts as 1.
    missing = g.constant([factor], np.int64)
    for axis in remaining_axes:
        missing = g.op.Mul(missing, g.op.Max(g.op.Gather(g.op.Shape(x), [axis]), least))
    return missing


def _static_product(sizes: Sequence[int | str | None]) -> int:
    """Returns the product of the static sizes, in which a -1 counts as 1."""
    return math.prod(abs(size) for size in sizes if isinstance(size, int))


def _top_k_of_at_least_one(g: GraphBuilder, node: Node) -> Sequence[str] | None:
    x, k = node.operands
    axis = node.settings.get("axis", -1)
    if editor.fact(g, k).is_constant:
        return None
    if not static_size_of(g, x, axis):  # The axis may be empty, and is then padded so that TopK has an element.
        rank = rank_of(g, x)
        is_padded = g.op.And(g.op.Equal(g.op.Range(0, rank, 1), g.op.Mod(axis, rank)), g.op.Equal(g.op.Shape(x), 0))
        x = g.op.Pad(x, g.op.Concat(g.op.Expand([0], g.op.Unsqueeze(rank, [0])), as_int64(g, is_padded), axis=0))
    return [g.op.Slice(y, [0], k, [axis]) for y in editor.repeat_node(g, node, [x, g.op.Max(k, 1)])]
