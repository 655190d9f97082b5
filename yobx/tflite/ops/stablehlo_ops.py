"""The StableHLO ops that LiteRT has kernels for, and their forerunners DILATE and REDUCE_WINDOW.

None of these kernels reads a scale, so quantised tensors count as plain integers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.builder.marks import Mark, marked
from yobx.lowering import bits, stablehlo
from yobx.lowering.checks import require
from yobx.lowering.indexed_slices import Scattering, SliceLayout, gather_slices
from yobx.lowering.philox import Philox, from_words, to_words
from yobx.lowering.terms import Term, arange, call, concat, where
from yobx.lowering.threefry import threefry
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import Builder, copying, on_levels, register_formulas
from yobx.tflite.registry import built_in
from yobx.tflite.schema import enum_names, tables
from yobx.tflite.translation.scope import GraphScope

#: The reduction that each op stands for in the body of a scatter or a window, or as REDUCE_WINDOW's option.
_REDUCTIONS = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "add"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "mul"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM"), "max"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM"), "min"),
    **dict.fromkeys(("ALL", "LOGICAL_AND", "STABLEHLO_AND"), "all"),
    **dict.fromkeys(("ANY", "LOGICAL_OR", "STABLEHLO_OR"), "any"),
}


def _as_numbers(function: Callable[..., Term], *operands: Term) -> Term:
    """Applies arithmetic to booleans as 0 and 1. The cast to the result's dtype makes a sum an "or"."""
    return function(*(x.cast(np.int32) if x.dtype == BOOL else x for x in operands))


def _shift_left(x: Term, amount: Term) -> Term:
    """The kernel shifts an int of C++, for which x86 reads only the lowest five bits of the amount."""
    return bits.shift_left(x.cast(np.int32), amount.cast(np.int32) % 32)


register_formulas(
    {
        "STABLEHLO_ADD": partial(_as_numbers, operator.add),
        "STABLEHLO_AND": operator.and_,
        # With NaN on either side, the kernels return their first operand.
        "STABLEHLO_MAXIMUM": partial(_as_numbers, lambda x, y: where(x < y, y, x)),
        "STABLEHLO_MINIMUM": partial(_as_numbers, lambda x, y: where(y < x, y, x)),
        "STABLEHLO_MULTIPLY": partial(_as_numbers, operator.mul),
        "STABLEHLO_SHIFT_LEFT": _shift_left,
    },
    on_levels,
)


def _numbers(op: Op, name: str, default: list[int] | None = None) -> list[int]:
    return [int(number) for number in op.option(name, ())] or default or []


def _reduction_named(name: str) -> str:
    if name not in _REDUCTIONS:
        raise ConversionError(f"it reduces with {name}, which LiteRT's kernel does not")
    return _REDUCTIONS[name]


def _body_reduction(sts: GraphScope, op: Op) -> str:
    """Returns the reduction for the type of the body's one op. LiteRT too looks only at that, and runs no body."""
    return _reduction_named(" and ".join(each.type for each in sts.context.model.graphs[op.callees[0]].ops) or "no op")


def _terms(g: Builder, sts: GraphScope, op: Op) -> list[Term]:
    return [Term(g, sts.value_of(tensor)) for tensor in op.operands]


@copying("DILATE")
def convert_dilate(op: Op, x: Term, factors: Term, value: Term) -> Term:
    return stablehlo.dilate(x, [factors.int64()[axis] for axis in range(x.rank)], value.reshape())


@copying("STABLEHLO_PAD")
def convert_pad(op: Op, x: Term, value: Term) -> Term:
    x = stablehlo.dilate(x, [gap + 1 for gap in _numbers(op, "interiorPadding")], value.reshape())
    return stablehlo.pad_or_crop(x, _numbers(op, "edgePaddingLow"), _numbers(op, "edgePaddingHigh"), value.reshape())


@on_levels("REDUCE_WINDOW")
def convert_reduce_window(op: Op, x: Term, start: Term, *window: Term) -> Term:
    reduction = _reduction_named(enum_names(tables.ReduceWindowFunction).get(op.option("reduceFunction"), "unknown"))
    sizes, strides, dilations = (part.known_ints("its window") for part in window)
    return stablehlo.reduce_windows(x, start.reshape(), reduction, sizes, strides, dilations)


@built_in("STABLEHLO_REDUCE_WINDOW")
def convert_stablehlo_reduce_window(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> str:
    x, start = _terms(g, sts, op)
    start, ones, padding = start.reshape(), [1] * x.rank, _numbers(op, "padding", [0] * 2 * x.rank)
    x = stablehlo.dilate(x, _numbers(op, "baseDilations", ones), start)
    x = stablehlo.pad_or_crop(x, padding[0::2], padding[1::2], start)
    window = (_numbers(op, name, ones) for name in ("windowDimensions", "windowStrides", "windowDilations"))
    return stablehlo.reduce_windows(x, start, _body_reduction(sts, op), *window).name


def _layout(op: Op, *options: str) -> SliceLayout:
    slice_axes, collapsed, indexed = (_numbers(op, name) for name in options)
    return SliceLayout(op.option("indexVectorDim"), slice_axes, collapsed, indexed)


@copying("STABLEHLO_GATHER")
def convert_gather(op: Op, x: Term, indices: Term) -> Term:
    layout = _layout(op, "offsetDims", "collapsedSliceDims", "startIndexMap")
    return gather_slices(x, indices, layout, _numbers(op, "sliceSizes"))


@built_in("STABLEHLO_SCATTER")
def convert_scatter(g: Builder, sts: GraphScope, outputs: list[str], op: Op) -> str:
    x, indices, updates = _terms(g, sts, op)
    layout = _layout(op, "updateWindowDims", "insertedWindowDims", "scatterDimsToOperandDims")
    reduction = _body_reduction(sts, op) if sts.context.model.graphs[op.callees[0]].ops else None
    if reduction in ("all", "any"):
        raise ConversionError("it reduces with a logical op, which LiteRT's kernel does not")
    scattering = Scattering(x, indices, updates, layout, crops=True)
    with marked(g, Mark.SKIPS_NAN):
        result = _as_numbers(lambda x, new: scattering.by_reduction(x, new, reduction), x, updates)
    return result.cast(x.dtype).name


@on_levels("STABLEHLO_RNG_BIT_GENERATOR")
def convert_random_bits(op: Op, state: Term) -> list[Term]:
    """The state holds a key and a counter. Each step of the counter gives a block of 32-bit words."""
    result, words = op.outputs[1], to_words(state)
    count = int(np.prod(result.shape)) * result.dtype.itemsize // 4
    is_threefry = op.option("algorithm") == tables.RngAlgorithm.THREEFRY
    blocks = state.constant(-(-count // (2 if is_threefry else 4)), np.int64)
    counter = state[1:2] + blocks.cast(np.uint64)
    if is_threefry:
        drawn = threefry(words[:2], state[1] + arange(blocks).cast(np.uint64))
    else:  # LiteRT never carries into the upper half of the counter.
        words = call(require, words, counter >= state[1:2], "the counter must not wrap around")
        drawn = Philox.from_xla_state(words).blocks(arange(blocks))
    drawn = drawn[:count] if result.dtype.itemsize == 4 else from_words(drawn[:count])
    return [concat([state[:1], counter, state[2:]]), drawn.reshape(*result.shape)]
