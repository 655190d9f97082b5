"""Chains of ops that are one layer, where the passes could not find that layer in the ONNX nodes.

Either the chain holds a size, which is a formula only here, or one of its ops takes a dozen nodes. Each function is
given the last op of a chain. The nodes of the earlier ops are dropped if nothing else reads them.
"""

from __future__ import annotations

import math

import numpy as np

from yobx.builder.dtypes import FLOAT16, FLOAT32, is_float
from yobx.lowering import reductions
from yobx.lowering.terms import Term, call, node
from yobx.stablehlo.graph import BROADCASTS, IOTAS, Op, Tensor
from yobx.stablehlo.ops.bodies import reduction_of
from yobx.stablehlo.ops.common import pattern
from yobx.stablehlo.translation.scope import Scope, Sizes, onnx_dtype
from yobx.stablehlo.translation.size_tables import always_equal
from yobx.stablehlo.translation.sizes import Size

_LARGEST_UPSAMPLING = 32


def _operands(x: Tensor, op_type: str) -> list[Tensor]:
    """Returns the inputs of the op that computes `x`, or nothing if that op has another type."""
    return x.producer.inputs if x.producer is not None and x.producer.type == op_type else []


def _number(sts: Scope, x: Tensor) -> float | None:
    """Returns the one value that a tensor is filled with, if it is constant."""
    x = x.before_broadcasts()
    if x.is_complex or (x.rank and x.uniform_value is None) or (x.constant is None and isinstance(sts.entry(x), Sizes)):
        return None
    known = sts.unbroadcast(x).known
    return None if known is None else float(known.item())


def _scaled(sts: Scope, y: Tensor) -> tuple[Tensor, float]:
    """Matches `y` as a tensor times a number. That may be `y` itself times 1."""
    factors = _operands(y, "multiply")
    for x, other in (factors, factors[::-1]) if factors else ():
        if (factor := _number(sts, other)) is not None:
            return x, factor
    return y, 1.0


def _is_size(sts: Scope, x: Tensor, size: Size) -> bool:
    """Whether a float tensor is filled with this size."""
    if (number := _number(sts, x)) is not None:
        return number == size
    if spread := x.produced_by(*BROADCASTS):
        return _is_size(sts, spread.inputs[0], size)
    if parts := _operands(x, "subtract"):  # A variance subtracts its degrees of freedom.
        return _number(sts, parts[1]) == 0 and _is_size(sts, parts[0], size)
    if not (parts := _operands(x, "convert")) or x.rank or onnx_dtype(x).itemsize < 4:
        return False
    entry = sts.entry(parts[0]) if parts[0].constant is None else None
    return always_equal(entry.elements.item(), size) if isinstance(entry, Sizes) else _is_size(sts, parts[0], size)


def _mean_of(sts: Scope, quotient: Tensor) -> tuple[Op, Size] | None:
    """Matches a sum divided by the number of its terms, and returns both. The sum may keep its axes."""
    if not (parts := _operands(quotient, "divide")) or quotient.is_complex or not is_float(onnx_dtype(quotient)):
        return None
    spread = parts[0].produced_by(*BROADCASTS)
    total = (parts[0] if spread is None else spread.inputs[0]).produced_by("reduce")
    if total is None or len(total.outputs) > 1 or reduction_of(total.bodies[0]) != "add":
        return None
    (x, start), axes = total.inputs, total.attributes["dimensions"]
    if spread is not None:
        kept = [axis for axis in range(x.rank) if axis not in axes]
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        if (list(spread.attributes["broadcast_dimensions"]), list(quotient.shape)) != (kept, shape):
            return None
        if not all(map(always_equal, (sts.shape(parts[0])[axis] for axis in kept), sts.shape(total.outputs[0]))):
            return None
    count = math.prod(sts.shape(x)[axis] for axis in axes)
    return (total, count) if _number(sts, start) == 0 and _is_size(sts, parts[1], count) else None


@pattern("divide")
def match_mean(sts: Scope, op: Op) -> Term | None:
    if (found := _mean_of(sts, op.outputs[0])) is None:
        return None
    x, axes = sts.term(found[0].inputs[0]), found[0].attributes["dimensions"]
    return call(reductions.reduce_mean, x, x.constant(axes, np.int64), op.outputs[0].rank == x.rank)


@pattern("select")
def match_variance(sts: Scope, op: Op) -> Term | None:
    """Drops the `select` by which `jnp.var` gives NaN for a count of 0, since the mean inside it does so anyway."""
    condition, mean, otherwise = op.inputs
    condition = condition.before_broadcasts()
    count, fill = _compared_with_zero(sts, condition, "GT"), _number(sts, otherwise)
    if count is None or fill is None or not math.isnan(fill) or (found := _mean_of(sts, mean)) is None:
        return None
    return sts.term(mean) if _is_size(sts, count, found[1]) else None


def _compared_with_zero(sts: Scope, condition: Tensor, direction: str) -> Tensor | None:
    """Returns `x` if the condition compares `x` with 0 in this direction, and otherwise None."""
    test = condition.produced_by("compare")
    if test is None or test.attributes["comparison_direction"] != direction:
        return None
    is_plain = test.attributes.get("compare_type") != "TOTALORDER"
    return test.inputs[0] if is_plain and _number(sts, test.inputs[1]) == 0 else None


@pattern("select")
def match_elu(sts: Scope, op: Op) -> Term | None:
    """Matches `where(x > 0, x, alpha * expm1(where(x > 0, 0, x)))`. The inner `where` may be missing."""
    condition, x, tail = op.inputs
    if x.dtype not in (FLOAT32, FLOAT16) or _compared_with_zero(sts, condition, "GT") is not x:
        return None
    curve, alpha = _scaled(sts, tail)
    if not (arguments := _operands(curve, "exponential_minus_one")) or not math.isfinite(alpha):
        return None
    if (choice := _operands(arguments[0], "select")) and _compared_with_zero(sts, choice[0], "GT") is x:
        arguments = choice[2:]
    return node("Elu", sts.term(x), alpha=alpha) if arguments[0] is x else None


@pattern("multiply")
def match_gelu(sts: Scope, op: Op) -> Term | None:
    """Matches `0.5 * x * erfc(-x * sqrt(0.5))`. JAX computes the erfc of float16 in float32."""
    half, tail = op.inputs
    arguments = [tail]
    for op_type in ("convert", "chlo.erfc", "convert") if tail.dtype == FLOAT16 else ("chlo.erfc",):
        if tail.dtype not in (FLOAT32, FLOAT16) or not (arguments := _operands(arguments[0], op_type)):
            return None
    (x, outer), (negated, inner) = _scaled(sts, half), _scaled(sts, arguments[0])
    is_gelu = _operands(negated, "negate") == [x] and (outer, inner) == (0.5, onnx_dtype(x).type(math.sqrt(0.5)))
    return node("Gelu", sts.term(x)) if is_gelu else None


@pattern("gather", "dynamic_gather")
def match_upsampling(sts: Scope, op: Op) -> Term | None:
    """`jax.image.resize` to the nearest pixel repeats each one, if the size grows by a whole factor.

    It computes the positions in float32, which is exact for an image, and need not be for a long signal.
    """
    (image, indices, *_), settings = op.inputs, op.attributes
    axes = list(settings["start_index_map"])
    others = [axis for axis in range(image.rank) if axis not in axes]
    is_take = [list(settings[name]) for name in ("collapsed_slice_dims", "offset_dims")] == [axes, others]
    if image.rank < 4 or image.is_complex or len(axes) != 1 or not is_take or indices.shape[1:] != (1,):
        return None
    (axis,), shape, count = axes, sts.shape(image), sts.shape(indices)[0]
    if not _are_pixel_centres(sts, indices, shape[axis], count):
        return None
    sizes = settings["slice_sizes"] if op.type == "gather" else sts.sizes(op.inputs[2])
    factor = next((n for n in range(2, _LARGEST_UPSAMPLING + 1) if always_equal(n * shape[axis], count)), None)
    if factor is None or not all(always_equal(sizes[other], shape[other]) for other in others):
        return None
    x = sts.term(image)
    copies = node("Unsqueeze", x, [axis + 1]).expand(*[1] * (axis + 1), factor, *[1] * (x.rank - axis - 1))
    y = copies.reshape(*x.sizes[:axis], x.size(axis) * factor, *x.sizes[axis + 1 :])
    return sts.with_shape(y, [*shape[:axis], count, *shape[axis + 1 :]])


def _are_pixel_centres(sts: Scope, indices: Tensor, size: Size, count: Size) -> bool:
    """Whether a column of `count` indices is `floor((iota + 0.5) * size / count)`."""
    if (column := indices.produced_by(*BROADCASTS)) is None or not always_equal(sts.shape(column.inputs[0])[0], count):
        return False
    x = column.inputs[0]
    if (wrapped := _operands(x, "select")) and _compared_with_zero(sts, wrapped[0], "LT") is wrapped[2]:
        x = wrapped[2]
    seconds = []
    for op_type in ("convert", "floor", "divide", "multiply", "add"):
        if not (operands := _operands(x, op_type)):
            return False
        x = operands[0]
        seconds += operands[1:]
    if (terms := _operands(x, "add")) and _number(sts, terms[0]) == 0:  # A dynamic range is `start + step * iota`.
        x = terms[1]
    x, step = _scaled(sts, x)
    if x.produced_by(*IOTAS) is None or (x.rank, x.dtype, step) != (1, FLOAT32, 1):
        return False
    return _is_size(sts, seconds[0], count) and _is_size(sts, seconds[1], size) and _number(sts, seconds[2]) == 0.5
