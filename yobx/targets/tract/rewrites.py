"""Rewrites for the nodes that tract lacks or gets wrong."""

from __future__ import annotations

from typing import Any, cast

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, FLOAT64, INT32, INT64, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.recurrent import DEFAULT_ACTIVATIONS
from yobx.lowering.terms import Term, arange, maximum, minimum, node, where
from yobx.targets.data_dependence import depends_on_data
from yobx.targets.decompositions import (
    DECOMPOSITIONS,
    as_rule,
    decompositions,
    exact_integer_sum,
    exact_whole_quotient,
    from_start,
    matmul_by_sums,
    only_if,
    pad_by_gathers,
    pad_with_fed_value,
)
from yobx.targets.misread.tripwires import has_options
from yobx.targets.tract.sizes import cast_to_real_integer


def _has_options(g: GraphBuilder, source: Node) -> bool:
    """tract ignores most options of a recurrent node, and fails on an LSTM's last cell state."""
    return has_options(source) or any(editor.consumers(g, name) for name in source.results[2:])


def _matmul(x: Term, y: Term) -> Term | None:
    return matmul_by_sums(x, y) if not is_float(x.dtype) or x.rank == y.rank == 1 else None


def _square(x: Term, y: Term) -> Term | None:
    """tract turns x * x into an operator that it has no int64 kernel for."""
    return x * (x - 1) + x if x.name == y.name and x.dtype == INT64 else None


def _mod(g: GraphBuilder, source: Node) -> list[str] | None:
    """tract's Mod is wrong where it broadcasts the dividend. Its optimiser would remove an Expand, but not a Max."""
    x, y = source.operands
    is_whole = g.get_rank(y) == 0 or (g.get_shape(x) is not None and g.get_shape(x) == g.get_shape(source.results[0]))
    return None if is_whole else editor.repeat_node(g, source, [g.op.Max(x, g.op.Min(x, y)), y])


def _suppression(g: GraphBuilder, source: Node) -> str | None:
    """To tract, a limit of 0 boxes is no limit."""
    limit = Term(g, source.operands[2]) if any(source.operands[2:3]) else Term(g, g.constant([0]))
    if not depends_on_data(g, limit.name) and (limit.known is None or limit.known > 0):
        return None
    (kept,) = (Term(g, name) for name in editor.repeat_node(g, source, source.operands))
    return kept.take((kept[:, 2] * 0 < limit).nonzero()).name


def _power(x: Term, y: Term) -> Term | None:
    if not is_float(x.dtype) and y.known is not None and y.known.shape == () and y.known == 2:
        return x * x
    return x ** y.cast(x.dtype) if x.dtype != y.dtype and (is_float(x.dtype) or not is_float(y.dtype)) else None


def _range(start: Term, limit: Term, step: Term) -> Term | None:
    """Counts up from zero, since tract miscounts a range of floats and one that goes down."""
    if step.known is not None and step.known > 0 and not is_float(step.dtype):
        return None
    if is_float(step.dtype):
        count = ((limit - start).float64() / step.float64()).ceil().int64()
    else:
        count = (where(step < 0, start - limit, limit - start) + abs(step) - 1) / abs(step)
    return start + arange(maximum(count, 0)).cast(start.dtype) * step


def _slice(x: Term, starts: Term, ends: Term, axes: Term | None = None, steps: Term | None = None) -> Term | None:
    """Writes a Slice as a Gather along each axis, if its bounds depend on the data or it has steps.

    tract's optimiser fails where it moves steps ahead of a change of shape.
    """
    is_dense = steps is None or (steps.known is not None and (steps.known == 1).all())
    g = cast(GraphBuilder, x.g)
    if is_dense and not any(depends_on_data(g, bound.name) for bound in (starts, ends, steps) if bound is not None):
        return None
    sliced = range(starts.shape.known_ints("its rank")[0]) if axes is None else axes.known_ints("its axes")
    for index, axis in enumerate(sliced):
        size, step = x.size(axis), starts.constant(1, INT64) if steps is None else steps[index].int64()
        start, end = (from_start(_element(bound, index).int64(), size) for bound in (starts, ends))
        backwards = (step < 0).int64()
        x = x.take(node("Range", start.clip(0, size - backwards), end.clip(-backwards, size - backwards), step), axis)
    return x


def _is_joined(g: GraphBuilder, source: Node) -> bool:
    """tract's optimiser fails on a repeated tensor that is concatenated and then goes into a matrix product."""
    is_read_so = any(reader.kind == "Concat" for reader in editor.consumers(g, source.results[0]))
    return is_read_so and is_float(g.get_type(source.results[0])) and depends_on_data(g, source.operands[0])


def _expand(x: Term, shape: Term) -> Term:
    """Writes an Expand as a Gather along each axis that may grow."""
    (rank,) = shape.shape.known_ints("its rank")
    x = x[(None,) * max(rank - x.rank, 0)]
    for axis in range(-rank, 0):
        size, count = x.size(axis), _element(shape, axis + rank)
        if count.known != 1 and (count - size).known != 0:
            x = x.take(
                minimum(arange(count if size.known == 1 else where(size.equals(1), count, size)), size - 1), axis
            )
    return x


def _tile(x: Term, repeats: Term) -> Term:
    for axis in range(x.rank):
        if (count := _element(repeats, axis)).known != 1:
            x = x.take(arange(x.size(axis) * count) % x.size(axis), axis)
    return x


def _element(values: Term, index: int) -> Term:
    """Reads a vector's element from the piece that holds it, so that it does not depend on the other pieces."""
    joining = editor.producer(cast(GraphBuilder, values.g), values.name, "Concat")
    for piece in (Term(values.g, name) for name in (joining.operands if joining else ())):
        (length,) = piece.shape.known_ints("the length of a part of its sizes")
        if index < length:
            return _element(piece, index)
        index -= length
    return values[index]


def _repeats_unusually(g: GraphBuilder, source: Node) -> bool:
    return depends_on_data(g, source.operands[1]) or _is_joined(g, source)


def _pad(x: Term, pads: Term, value: Term | None = None, axes: Term | None = None, mode: str = "constant") -> Any:
    if x.dtype == BOOL:
        return node("Pad", x.cast(INT32), pads, None if value is None else value.cast(INT32), axes, mode=mode) > 0
    if pads.known is not None and (pads.known >= 0).all() and axes is None and mode != "wrap":
        return pad_with_fed_value(x, pads, value, mode=mode)
    if mode != "constant":
        return pad_by_gathers(x, pads, value, axes, mode)
    # The amounts may be negative, which crashes tract, or depend on the data.
    padded = range(x.rank) if axes is None else axes.known_ints("its axes")
    for index, axis in enumerate(padded):
        before, after, size = _element(pads, index), _element(pads, index + len(padded)), x.size(axis)
        if before.known != 0 or after.known != 0:
            places = arange(before + size + after) - before
            x = x.pad(axis, 0, 1, value).take(where((places < 0) | (places > size), size, places), axis)
    return x


REWRITES: dict[str, editor.Rule] = {
    # Its own LogSoftmax and Softplus overflow beyond 88.
    **decompositions("LogSoftmax", "Softplus"),
    # It has no ReverseSequence, and its tests fail on a value that nothing else reads.
    **decompositions("IsInf", "IsNaN", "ReverseSequence"),
    "Round": only_if(lambda g, source: g.get_type(source.results[0]) == FLOAT64, DECOMPOSITIONS["Round"]),
    **{op_type: only_if(_has_options, DECOMPOSITIONS[op_type]) for op_type in DEFAULT_ACTIVATIONS},
    "Equal": as_rule(lambda x, y: ~(x ^ y) if x.dtype == BOOL else None),
    "Expand": only_if(_repeats_unusually, as_rule(_expand)),
    "Tile": only_if(_repeats_unusually, as_rule(_tile)),
    "Pad": as_rule(_pad),
    "Range": as_rule(_range),
    "Slice": as_rule(_slice),
}
LATE_REWRITES: dict[str, editor.Rule] = {
    "Cast": cast_to_real_integer,
    "MatMul": as_rule(_matmul),
    "Mul": as_rule(_square),
    "Pow": as_rule(_power),
    "ReduceSum": only_if(lambda g, source: g.get_type(source.results[0]).itemsize == 8, exact_integer_sum),
}
#: These rules write their own operator again, so they run only once.
GUARDS: dict[str, editor.Rule] = {"Div": exact_whole_quotient, "Mod": _mod, "NonMaxSuppression": _suppression}
