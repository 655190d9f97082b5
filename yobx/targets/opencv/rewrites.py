"""The rewrites of elementwise operators, reductions and indexing. Those for OpenCV 4 alone say so."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, maximum, minimum, node
from yobx.targets.decompositions import DECOMPOSITIONS, as_rule, decompositions
from yobx.targets.misread.in_opencv import match_chain
from yobx.targets.misread.in_opencv4 import has_channel_slopes, is_static, reduced_axes, reduces_three_last_axes

#: The most elements of a constant that a rewrite adds. It holds the mask of attention over 1024 steps.
_LARGEST_CONSTANT = 1 << 20


def _softplus(g: GraphBuilder, source: Node) -> str | None:
    """OpenCV's Softplus overflows from 89 on."""
    x = Term(g, source.operands[0])
    is_negative = match_chain(g, source, ("Softplus", "Neg", "Abs"))
    return None if is_negative else (node("Relu", x) + node("Softplus", -abs(x))).name


def _instance_norm(g: GraphBuilder, source: Node) -> Any:
    """Behind a convolution, OpenCV 5 normalises only images."""
    x, *weights = source.operands
    if g.get_rank(x) == 3:
        return g.op.Squeeze(editor.repeat_node(g, source, [g.op.Unsqueeze(x, [2]), *weights])[0], [2])
    return None if g.get_rank(x) == 4 else DECOMPOSITIONS["InstanceNormalization"](g, source)


def _clip(x: Term, low: Term | None = None, high: Term | None = None) -> Term | None:
    """OpenCV 4 takes only constant floats as bounds."""
    if is_float(x.dtype) and all(bound is None or bound.known is not None for bound in (low, high)):
        return None
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _slice(x: Term, starts: Term, ends: Term, axes: Term | None = None, steps: Term | None = None) -> Term | None:
    """OpenCV 4 cannot step backwards."""
    if steps is None or min(steps.known_ints("its steps")) > 0:
        return None
    bounds = [operand.known_ints("its bounds") for operand in (starts, ends, steps)]
    sliced = range(len(bounds[0])) if axes is None else axes.known_ints("its axes")
    sizes = [x.static_size(axis) or 0 for axis in sliced]
    if not all(0 < size <= _LARGEST_CONSTANT for size in sizes):
        return None
    for axis, size, start, end, step in zip(sliced, sizes, *bounds, strict=True):
        x = x.take(np.arange(size)[max(start, -size) : end : step], axis)
    return x


def _tile(x: Term, repeats: Term) -> Term | None:
    """OpenCV 4 tiles only the first axis correctly."""
    counts = {axis: count for axis, count in enumerate(repeats.known_ints("its repeats")) if count != 1}
    sizes = {axis: x.static_size(axis) or 0 for axis in counts}
    if set(counts) <= {0} or not all(0 < sizes[axis] * count <= _LARGEST_CONSTANT for axis, count in counts.items()):
        return None
    for axis, count in counts.items():
        x = x.take(np.tile(np.arange(sizes[axis]), count), axis)
    return x


def _unsqueeze(x: Term, axes: Term) -> Term | None:
    """OpenCV 4 adds one axis at a time."""
    added = axes.known_ints("its axes")
    if len(added) < 2:
        return None
    for axis in sorted(axis % (x.rank + len(added)) for axis in added):
        x = node("Unsqueeze", x, [axis])
    return x


def _reduction(g: GraphBuilder, source: Node) -> str | None:
    """OpenCV 4 gets a reduction over the last three axes wrong."""
    if not reduces_three_last_axes(g, source):
        return None
    axes = reduced_axes(g, source)
    (inner,) = editor.repeat_node(g, source, [source.operands[0], axes[-2:]], keepdims=0)
    (result,) = editor.repeat_node(g, source, [inner, axes[:-2]])
    return g.op.Unsqueeze(result, axes[-2:]) if source.settings.get("keepdims", 1) else result


def _pad(g: GraphBuilder, source: Node) -> Any:
    """OpenCV 4 mirrors and repeats only the borders of images."""
    pads = g.get_constant(source.operands[1])
    is_image = pads is not None and pads.size == 8 and not pads.reshape(2, 4)[:, :2].any()
    return None if is_image or pads is None else DECOMPOSITIONS["Pad"](g, source)


def _gather_elements(g: GraphBuilder, source: Node) -> Any:
    """OpenCV needs indices that are as large as the data on the other axes, and OpenCV 4 data that is not constant."""
    data, indices = (list(g.get_shape(name) or [None]) for name in source.operands)
    axis = source.settings.get("axis", 0) % len(data)
    fits = data[:axis] + data[axis + 1 :] == indices[:axis] + indices[axis + 1 :]
    is_constant = editor.fact(g, source.operands[0]).is_constant
    return None if fits and not is_constant else DECOMPOSITIONS["GatherElements"](g, source)


def _logic(combine: Callable[..., Term], x: Term, y: Term) -> Term:
    """OpenCV 4 has no logical operators."""
    return combine(x.float32(), y.float32()) > 0


def _folded(evaluate: Callable[..., np.ndarray], g: GraphBuilder, source: Node) -> str | None:
    """OpenCV 4 fails on these nodes if all their operands are constants."""
    if not all(editor.fact(g, name).is_constant for name in source.operands if name):
        return None
    shape = g.get_shape(source.results[0])
    if not is_static(shape) or np.array(shape, float).prod() > _LARGEST_CONSTANT:
        return None
    return g.constant(evaluate(*(g.get_constant(name) for name in source.operands if name), **source.settings))


_EVALUATORS: dict[str, Callable[..., np.ndarray]] = {
    "Cos": np.cos,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))).copy(),
    "Sin": np.sin,
    "Trilu": lambda x, offset=0, upper=1: (np.triu if upper else np.tril)(x, int(offset)),
}
_FORMULAS: dict[str, Callable[..., Term | None]] = {
    "And": partial(_logic, minimum),
    "Clip": _clip,
    "Equal": lambda x, y: x.float32().equals(y.float32()) if x.dtype == BOOL else None,
    "MatMul": lambda x, y: node("Squeeze", x @ y[:, None], [x.rank - 1]) if y.rank == 1 < x.rank else None,
    "Or": partial(_logic, maximum),
    "Relu": lambda x: None if is_float(x.dtype) else maximum(x, 0),
    "Slice": _slice,
    "Tile": _tile,
    "Unsqueeze": _unsqueeze,
    "Xor": partial(_logic, lambda x, y: abs(x - y)),
}
RULES: dict[str, editor.Rule] = {
    # OpenCV takes the logarithm of a finished softmax, which may have rounded to 0.
    **decompositions("LogSoftmax", "ReverseSequence"),
    **{kind: partial(_folded, evaluate) for kind, evaluate in _EVALUATORS.items()},
    **{kind: as_rule(formula) for kind, formula in _FORMULAS.items()},
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"), _reduction),
    "GatherElements": _gather_elements,
    "InstanceNormalization": _instance_norm,
    "Pad": _pad,
    "Softplus": _softplus,
    "PRelu": lambda g, source: None if has_channel_slopes(g, source) else DECOMPOSITIONS["PRelu"](g, source),
}
