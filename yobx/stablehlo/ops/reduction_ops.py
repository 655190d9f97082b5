"""Reductions, and `map`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yobx.builder.dtypes import BOOL, DType, highest, lowest
from yobx.builder.marks import Mark, marked
from yobx.lowering import reductions
from yobx.lowering.iteration import reduce_in_pairs
from yobx.lowering.terms import Term, call, concat, maximum, minimum, node, product
from yobx.stablehlo.graph import IOTAS, Block, Op
from yobx.stablehlo.ops.bodies import expression_of, on_tensors, reduction_of
from yobx.stablehlo.ops.common import built_in, on_complex
from yobx.stablehlo.translation.scope import Scope, onnx_dtype

#: For each reduction, how it reduces axes and how it combines two tensors.
_REDUCTIONS: dict[str, tuple[Callable[..., str], Callable[[Term, Term], Term]]] = {
    "add": (reductions.reduce_sum, operator.add),
    "mul": (reductions.reduce_prod, operator.mul),
    "max": (lambda g, *operands: reductions.reduce_extreme(g, "ReduceMax", *operands), maximum),
    "min": (lambda g, *operands: reductions.reduce_extreme(g, "ReduceMin", *operands), minimum),
    "any": (reductions.reduce_any, operator.or_),
    "all": (reductions.reduce_all, operator.and_),
}


def is_identity(start: Term, reduction: str) -> bool:
    """Whether the initial value is sure to change no result of this reduction."""
    return start.known is not None and bool((start.known == identity_of(reduction, start.dtype)).all())


def identity_of(reduction: str, dtype: DType) -> Any:
    """Returns the value that changes no result of the reduction."""
    if reduction not in ("max", "min") or dtype == BOOL:
        return int(reduction in ("mul", "all", "min"))
    return lowest(dtype) if reduction == "max" else highest(dtype)


@built_in("reduce")
@on_complex("reduce")
def convert_reduce(sts: Scope, op: Op) -> list[Term]:
    (body,), count, axes = op.bodies, len(op.outputs), sorted(op.attributes["dimensions"])
    if (results := _arg_extreme(sts, op)) is not None:
        return results
    operands, starts = sts.terms(op.inputs[:count]), sts.terms(op.inputs[count:])
    kinds = [kind for position in range(count) if (kind := reduction_of(body, position))]
    if len(kinds) < count:
        return reduce_by_body(sts, body, operands, starts, axes)
    return [_reduce(x, start, kind, axes) for x, start, kind in zip(operands, starts, kinds, strict=True)]


def _reduce(x: Term, start: Term, reduction: str, axes: list[int]) -> Term:
    over_axes, combine = _REDUCTIONS[reduction]
    if axes and all(x.static_size(axis) == 1 for axis in axes):
        y = node("Squeeze", x, axes)
    else:
        y = call(over_axes, x, x.constant(axes, np.int64), False)
    return y if is_identity(start, reduction) else combine(y, start)


def reduce_by_body(
    sts: Scope, body: Block, operands: Sequence[Term], starts: Sequence[Term], axes: Sequence[int]
) -> list[Term]:
    """Reduces by any body. XLA leaves the grouping of the elements open, so this combines neighbours as a tree."""
    stacks = []
    for x, start in zip(operands, starts, strict=True):
        others = [axis for axis in range(x.rank) if axis not in axes]
        sizes = [x.size(axis) for axis in others]
        rows = x.transpose(*axes, *others).reshape(product([x.size(axis) for axis in axes]), *sizes)
        stacks.append(concat([start.expand(1, *sizes), rows]))
    return reduce_in_pairs(stacks, lambda first, second: on_tensors(sts, body, [*first, *second]))


def _arg_extreme(sts: Scope, op: Op) -> list[Term] | None:
    """Converts JAX's argmax or argmin, which reduces the values together with an iota. Returns None for other ops.

    The first NaN wins, or else the first of equal values.
    """
    (body,), axes = op.bodies, op.attributes["dimensions"]
    if len(op.outputs) != 2 or (iota := op.inputs[1].produced_by(*IOTAS)) is None:
        return None
    found = [expression_of(body, y, dict(zip(body.inputs, "aibj", strict=True))) for y in body.outputs]
    reduction = next((kind for kind, beats in (("max", "GT"), ("min", "LT")) if found == _choice_by(beats)), None)
    x, (start, first) = sts.term(op.inputs[0]), sts.terms(op.inputs[2:])
    if reduction is None or [iota.attributes["iota_dimension"]] != axes or x.static_size(axes[0]) == 0:
        return None
    if not is_identity(start, reduction) or first.known != 0 or first.dtype.kind not in "iu":
        return None
    numbers = x.cast(np.int32) if x.dtype == BOOL else x
    with marked(sts.g, Mark.PROPAGATES_NAN):
        places = node(f"Arg{reduction.capitalize()}", numbers, axis=axes[0], keepdims=0)
    values = call(_REDUCTIONS[reduction][0], numbers, x.constant(axes, np.int64), False)
    return [values.cast(x.dtype), places.cast(onnx_dtype(op.outputs[1]))]


def _choice_by(direction: str) -> list[Any]:
    """The body that chooses between the value `a` at the index `i` and the value `b` at the index `j`."""
    wins = "or", (direction, "a", "b"), ("NE", "a", "a")
    is_earlier_equal = "and", ("EQ", "a", "b"), ("LT", "i", "j")
    return [("select", wins, "a", "b"), ("select", ("or", wins, is_earlier_equal), "i", "j")]


@built_in("map")
@on_complex("map")
def convert_map(sts: Scope, op: Op) -> list[Term]:
    return on_tensors(sts, op.bodies[0], sts.terms(op.inputs))
