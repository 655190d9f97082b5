"""Rules that write an ONNX operator in simpler ones. A runtime's table takes those that the runtime needs:

    rewrites={**decompositions("LogSoftmax", "Softplus"), ...}

They are written in the converters' opset, and are right for finite operands. A rule keeps a node that it cannot write,
so the table must still refuse that node.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.arithmetic import log1p
from yobx.lowering.terms import Term, arange, call, names, node, where
from yobx.targets.data_dependence import is_mask
from yobx.targets.onnxruntime.float64.recurrent import LOWERINGS as RECURRENT_LOOPS

#: Takes a node's operands as terms, with None for one that is left out, and its attributes as keywords. It returns the
#: node's results, or None to keep the node.
Formula = Callable[..., Term | list[Term] | None]


def as_rule(formula: Formula) -> editor.Rule:
    """The rule also keeps the node if the formula needs a rank or a constant that is not known."""

    def rule(g: GraphBuilder, source: Node) -> list[str] | None:
        try:
            results = formula(*(Term(g, name) if name else None for name in source.operands), **source.settings)
        except ConversionError:
            return None
        if results is None:
            return None
        return list(names(results if isinstance(results, list) else [results])[: len(source.results)])

    return rule


def decompositions(*op_types: str) -> dict[str, editor.Rule]:
    return {op_type: DECOMPOSITIONS[op_type] for op_type in op_types}


def only_if(applies: Callable[[GraphBuilder, Node], object], rule: editor.Rule) -> editor.Rule:
    return lambda g, source: rule(g, source) if applies(g, source) else None


def positions(x: Term, axis: int) -> Term:
    """Returns the indices along one axis of `x`, in a shape that broadcasts against `x`."""
    return arange(x.size(axis))[(slice(None), *[None] * (x.rank - 1 - axis % x.rank))]


def from_start(indices: Term, size: Term) -> Term:
    """Returns the indices with each negative one counted from the start of an axis of this size."""
    if indices.known is not None and (indices.known >= 0).all():
        return indices
    if indices.known is not None and (indices.known < 0).all():
        return indices + size.cast(indices.dtype)
    return where(indices < 0, indices + size.cast(indices.dtype), indices)


def flat_places(x: Term, indices: Term, axis: int) -> Term:
    """Returns the place in the flattened `x` of each element that a GatherElements or ScatterElements addresses."""
    chosen = from_start(indices.int64(), x.size(axis))
    first, *rest = (chosen if each == axis % x.rank else positions(indices, each) for each in range(x.rank))
    for size, coordinate in zip(x.sizes[1:], rest, strict=True):
        first = first * size + coordinate
    return first


def matmul_by_sums(x: Term, y: Term) -> Term:
    """Writes a MatMul as Mul and ReduceSum, which hold all products in memory at once."""
    if y.rank == 1:
        return (x * y).sum(-1)
    return (x[:, None] * y).sum(-2) if x.rank == 1 else (x[..., None] * y[..., None, :, :]).sum(-2)


def exact_integer_sum(g: GraphBuilder, total: Node) -> str | Sequence[str] | None:
    """Writes a ReduceSum of integers with CumSum, for a runtime that sums in fewer bits. A sum of booleans stays."""
    is_exact = is_float(g.get_type(total.results[0])) or is_mask(g, total.operands[0])
    return None if is_exact else as_rule(_sum_by_cumsum)(g, total)


def exact_whole_quotient(g: GraphBuilder, division: Node) -> str | None:
    """Mends a Div that is then rounded, for a runtime that multiplies by the reciprocal, so that 49 / 49 is below 1."""
    is_rounded = any(reader.kind in ("Cast", "Ceil", "Floor") for reader in editor.consumers(g, division.results[0]))
    if not is_rounded or not is_float(g.get_type(division.results[0])):
        return None
    x, y = (Term(g, name) for name in division.operands)
    quotient = x / y
    whole = (quotient + 0.5).floor()
    return where((whole * y).equals(x), whole, quotient).name


def _sum_by_cumsum(x: Term, axes: Term | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Term:
    summed = [] if axes is None else axes.known_ints("its axes")
    if not summed and not noop_with_empty_axes:
        summed = list(range(x.rank))
    for axis in sorted((axis % x.rank for axis in summed), reverse=True):
        x = x.pad(axis, 1, 0).cumsum(axis).take(x.size(axis)[None] if keepdims else x.size(axis), axis)
    return x


def pad_with_fed_value(x: Term, pads: Term, value: Term | None = None, *axes: Term, mode: str = "constant") -> Any:
    """Writes a Pad whose value is not a constant with two that pad with zeros."""
    if mode != "constant" or value is None or value.known is not None:
        return None
    is_inside = node("Pad", x.constant(1, FLOAT32).expand(x.shape), pads, None, *axes) > 0
    return where(is_inside, node("Pad", x, pads, None, *axes), value)


def _gather_elements(x: Term, indices: Term, axis: int = 0) -> Term:
    return x.flat().take(flat_places(x, indices, axis))


def _reverse_sequence(x: Term, lengths: Term, batch_axis: int = 1, time_axis: int = 0) -> Term:
    steps, rows = arange(x.size(time_axis)), arange(x.size(batch_axis))
    steps, rows, lengths = (steps, rows[:, None], lengths[:, None]) if time_axis else (steps[:, None], rows, lengths)
    steps = where(steps < lengths, lengths - 1 - steps, steps)
    first, second = (rows, steps) if time_axis else (steps, rows)
    return x.reshape(x.size(0) * x.size(1), *x.sizes[2:]).take(first * x.size(1) + second)


def pad_by_gathers(
    x: Term, pads: Term, value: Term | None = None, axes: Term | None = None, mode: str = "constant"
) -> Any:
    """Writes the modes that repeat elements as a Gather along each padded axis."""
    if mode == "constant":
        return None
    padded = range(x.rank) if axes is None else axes.known_ints("its axes")
    for index, axis in enumerate(padded):
        before, after, size = pads[index], pads[index + len(padded)], x.size(axis)
        if before.known == 0 and after.known == 0:
            continue
        places = node("Range", -before, size + after, 1)
        if mode == "reflect":
            places = size - 1 - abs(size - 1 - abs(places))
        elif mode == "wrap":
            places = (places + size * abs(before)) % size
        x = x.take(places.clip(0, size - 1) if mode == "edge" else places, axis)
    return x


def _standardized(x: Term, axes: range, epsilon: float) -> Term:
    centred = x - node("ReduceMean", x, list(axes))
    return centred / (node("ReduceMean", centred * centred, list(axes)) + epsilon).sqrt()


def _instance_norm(x: Term, scale: Term, bias: Term, epsilon: float = 1e-5) -> Term:
    per_channel = (..., *[None] * (x.rank - 2))
    return _standardized(x, range(2, x.rank), epsilon) * scale[per_channel] + bias[per_channel]


def _log_softmax(x: Term, axis: int = -1) -> Term:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - shifted.exp().sum(axis, keepdims=True).log()


def _round(x: Term) -> Term:
    """Rounds a half to the even neighbour."""
    low = x.floor()
    is_odd = (low * 0.5).floor() * 2 < low
    return low + ((x - low > 0.5) | ((x - low).equals(0.5) & is_odd)).cast(x.dtype)


def _is_inf(x: Term, detect_negative: int = 1, detect_positive: int = 1) -> Term:
    largest = np.finfo(x.dtype).max
    return (x < (-largest if detect_negative else -np.inf)) | (x > (largest if detect_positive else np.inf))


_FORMULAS: dict[str, Formula] = {
    **RECURRENT_LOOPS,
    "GatherElements": _gather_elements,
    "InstanceNormalization": _instance_norm,
    "IsInf": _is_inf,
    "IsNaN": lambda x: ~x.equals(x),
    "LogSoftmax": _log_softmax,
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "Pad": pad_by_gathers,
    "ReverseSequence": _reverse_sequence,
    "Round": _round,
    "Softplus": lambda x: node("Relu", x) + call(log1p, (-abs(x)).exp()),
}
DECOMPOSITIONS: dict[str, editor.Rule] = {op_type: as_rule(formula) for op_type, formula in _FORMULAS.items()}
