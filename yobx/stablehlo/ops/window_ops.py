"""Reductions over sliding windows, which are also JAX's pools and cumulative functions, and a max pool's gradient.

XLA passes over padding, and combines the initial value with each window once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL, is_float
from yobx.builder.marks import Mark
from yobx.lowering import stablehlo, windows
from yobx.lowering.iteration import loop, scan
from yobx.lowering.segments import scatter
from yobx.lowering.terms import Term, arange, call, node, product, where
from yobx.stablehlo.graph import BROADCASTS, Block, Op, Tensor
from yobx.stablehlo.ops.bodies import on_tensors, reduction_of
from yobx.stablehlo.ops.common import built_in, on_complex, pattern
from yobx.stablehlo.ops.reduction_ops import identity_of, is_identity
from yobx.stablehlo.ops.slice_ops import spread_and_padded
from yobx.stablehlo.translation.geometry import Slide, onnx_window
from yobx.stablehlo.translation.scope import Scope, onnx_dtype

_REDUCE_WINDOW = ("reduce_window", "dynamic_reduce_window")
_SETTINGS = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
#: Runtimes pool over no more axes than this.
_MAX_POOLED_AXES = 3


def _slides(sts: Scope, op: Op) -> list[Slide]:
    shape = sts.shape(op.inputs[0])
    if op.type == "dynamic_reduce_window":
        kernel, strides, spacings, dilations, amounts = map(sts.sizes, op.inputs[-5:])
    else:
        kernel, strides, spacings, dilations = (op.attributes.get(name) or [1] * len(shape) for name in _SETTINGS)
        amounts = [amount for pair in op.attributes.get("padding") or [(0, 0)] * len(shape) for amount in pair]
    if not all(isinstance(step, int) for step in (*strides, *spacings, *dilations)):
        raise ConversionError("its strides and dilations must be constant")
    columns: Any = shape, kernel, strides, dilations, spacings, amounts[::2], amounts[1::2]
    return [Slide(*settings) for settings in zip(*columns, strict=True)]


@built_in(*_REDUCE_WINDOW)
@on_complex(*_REDUCE_WINDOW)
def convert_reduce_window(sts: Scope, op: Op) -> list[Term]:
    (body,), count, slides = op.bodies, len(op.outputs), _slides(sts, op)
    operands, starts = sts.terms(op.inputs[:count]), sts.terms(op.inputs[count : 2 * count])
    reduction = reduction_of(body) if count == 1 and not op.inputs[0].is_complex else None
    shape = [slide.positions for slide in slides]
    if 0 in shape or 0 in (slide.size for slide in slides):
        results = _filled(sts, starts, slides)
    elif (running := _running_axis(slides)) is not None:
        results = _accumulate(sts, body, reduction, operands, starts, *running)
    elif reduction is not None and all(isinstance(slide.kernel, int) for slide in slides):
        results = [_reduce(sts, operands[0], starts[0], reduction, slides)]
    else:
        results = _reduce_by_body(sts, body, operands, starts, slides)
    return [sts.with_shape(y, [*shape, *sts.shape_of(start)]) for y, start in zip(results, starts, strict=True)]


def _filled(sts: Scope, values: Sequence[Term], slides: Sequence[Slide]) -> list[Term]:
    """Repeats each value for every position of the window."""
    return [x.expand(sts.vector([*(slide.positions for slide in slides), *sts.shape_of(x)])) for x in values]


def _running_axis(slides: Sequence[Slide]) -> tuple[int, bool] | None:
    """For a cumulative function, returns its axis and whether it runs backwards."""
    moving = [axis for axis, slide in enumerate(slides) if not slide.is_idle]
    if len(moving) != 1:
        return None
    slide = slides[moving[0]]
    whole = Slide(slide.size, kernel=slide.size)
    forms = whole._replace(low=slide.size - 1), whole._replace(high=slide.size - 1)
    return (moving[0], slide == forms[1]) if slide in forms else None


def _accumulate(
    sts: Scope, body: Block, reduction: str | None, operands: list[Term], starts: list[Term], axis: int, reverse: bool
) -> list[Term]:
    """Converts a cumulative function: a sum as CumSum, and any other as a Loop."""
    if reduction == "add":
        y = operands[0].cumsum(axis, reverse=reverse)
        return [y if is_identity(starts[0], reduction) else y + starts[0]]

    def step(row: list[Term], *before: Term) -> tuple[list[Term], list[Term]]:
        after = on_tensors(sts, body, [*row, *before] if reverse else [*before, *row])
        return after, after

    direction = -1 if reverse else None
    rows = [x.move(axis, 0).cut(0, step=direction) for x in operands]
    _, stacks = scan(rows, [start.expand(*x.sizes[1:]) for start, x in zip(starts, rows, strict=True)], step)
    return [y.reshape(*x.sizes).cut(0, step=direction).move(0, axis) for y, x in zip(stacks, rows, strict=True)]


def _reduce(sts: Scope, x: Term, start: Term, reduction: str, slides: list[Slide]) -> Term:
    """Reduces windows of a static size. A plain sum must not use AveragePool, which would round whole numbers."""
    if reduction == "max" and is_float(x.dtype):
        y = _pool(x, slides, partial(windows.max_pool, marks=Mark.PROPAGATES_NAN))
        if y is not None:
            return y if is_identity(start, reduction) else node("Max", y, start)
    x = spread_and_padded(sts, x, slides, x.constant(identity_of(reduction, x.dtype)))
    kernel: list[Any] = [slide.kernel for slide in slides]
    strides, dilations = [slide.stride for slide in slides], [slide.dilation for slide in slides]
    return stablehlo.reduce_windows(x, start, reduction, kernel, strides, dilations)


def _pool(x: Term, slides: list[Slide], pool: Callable[..., str]) -> Term | None:
    """Applies `pool(g, x, window)` to the tensor as a channels-first image. Returns None if no pool has this window."""
    idle = [axis for axis, slide in enumerate(slides) if slide.is_idle]
    if len(idle) == len(slides):
        return None
    added = list(range(len(slides), len(slides) + max(2 - len(idle), 0)))
    idle += added
    outer = [idle[0], idle[-1] if len(slides) - 1 in idle else idle[1]]
    spatial = [axis for axis in range(len(slides)) if axis not in outer]
    window = onnx_window([slides[axis] for axis in spatial])
    if window is None or len(spatial) > _MAX_POOLED_AXES:
        return None
    if window.padding != "same" and np.any(np.reshape(window.padding, (2, -1)) >= window.kernel):
        return None  # Runtimes reject a window that may hold nothing but padding.
    image = (node("Unsqueeze", x, added) if added else x).transpose(*outer, *spatial)
    y = call(pool, image, window).transpose(*np.argsort([*outer, *spatial]).tolist())
    return node("Squeeze", y, added) if added else y


@pattern("divide")
def match_average(sts: Scope, op: Op) -> Term | None:
    """A window's sum, divided by the number of its elements with or without the padding, is an AveragePool."""
    total = _window_sum(sts, op.inputs[0])
    if total is None or not is_float(onnx_dtype(op.outputs[0])):
        return None
    slides, divisor = _slides(sts, total), sts.unbroadcast(op.inputs[1]).known
    if any(slide.dilation > 1 or 0 in (slide.size, slide.positions) for slide in slides):
        return None
    counts_padding = divisor is not None and bool(np.all(divisor == math.prod(slide.kernel for slide in slides)))
    if not counts_padding and not _counts_elements(sts, op.inputs[1], slides):
        return None
    y = _pool(sts.term(total.inputs[0]), slides, partial(windows.average_pool, counts_padding=counts_padding))
    return None if y is None else sts.with_shape(y, [slide.positions for slide in slides])


def _window_sum(sts: Scope, x: Tensor) -> Op | None:
    op = x.produced_by(*_REDUCE_WINDOW)
    if op is None or len(op.outputs) > 1 or x.is_complex or reduction_of(op.bodies[0]) != "add":
        return None
    return op if is_identity(sts.term(op.inputs[1]), "add") else None


def _counts_elements(sts: Scope, x: Tensor, slides: list[Slide]) -> bool:
    """Whether `x` is the sum of ones over the same windows. It may be broadcast along the other axes."""
    places = list(range(x.rank))
    while spread := x.produced_by(*BROADCASTS):
        x, places = spread.inputs[0], [places[axis] for axis in spread.attributes["broadcast_dimensions"]]
    if (total := _window_sum(sts, x)) is None or (ones := sts.unbroadcast(total.inputs[0]).known) is None:
        return False
    pairs = zip(places, _slides(sts, total), strict=True), enumerate(slides)
    own, wanted = ({axis: slide for axis, slide in each if not slide.is_idle} for each in pairs)
    return own == wanted and bool((ones == 1).all())


def _fold(sts: Scope, slides: list[Slide], state: list[Term], step: Callable[..., list[Term]]) -> list[Term]:
    """Repeats `state = step(places, *state)` for each element of the window, in order.

    For each position of the window, `places` has that element's index in the flattened operand, or -1 for padding.
    """
    shape = [slide.size for slide in slides]
    indices = sts.with_shape(arange(sts.scalar(math.prod(shape))).reshape(sts.vector(shape)), shape)
    indices = spread_and_padded(sts, indices, slides, indices.constant(-1))
    kernel = [sts.scalar(slide.kernel) for slide in slides]
    firsts = [arange(sts.scalar(slide.positions)) * slide.stride for slide in slides]

    def at_element(number: Term, *state: Term) -> list[Term]:
        places = indices
        for axis, slide in reversed(list(enumerate(slides))):
            if not slide.is_idle:
                places = places.take(firsts[axis] + number % kernel[axis] * slide.dilation, axis)
                number = number / kernel[axis]
        return step(places, *state)

    return loop(sts.scalar(math.prod(slide.kernel for slide in slides)), state, at_element)


def _flat(x: Term, rank: int) -> Term:
    """Merges the first `rank` axes, and adds an element for the index -1."""
    return x.reshape(product(x.sizes[:rank]), *x.sizes[rank:]).pad(0, 0, 1)


def _reduce_by_body(
    sts: Scope, body: Block, operands: list[Term], starts: list[Term], slides: list[Slide]
) -> list[Term]:
    rows = [_flat(x, len(slides)) for x in operands]

    def step(places: Term, *before: Term) -> list[Term]:
        after = on_tensors(sts, body, [*before, *(x.take(places) for x in rows)])
        is_inside = [(places >= 0)[(..., *[None] * (x.rank - 1))] for x in rows]
        return [*map(where, is_inside, after, before)]

    return _fold(sts, slides, _filled(sts, starts, slides), step)


@built_in("select_and_scatter")
def convert_select_and_scatter(sts: Scope, op: Op) -> Term:
    """Each window keeps the element that it has, as long as `select` prefers it to the next."""
    (x, updates, start), (select, combine), slides = sts.terms(op.inputs), op.bodies, _slides(sts, op)
    if (reduction := reduction_of(combine)) is None:
        raise ConversionError("it must scatter by a sum, a product, a maximum or a minimum")
    row = _flat(x, x.rank)

    def step(places: Term, chosen: Term) -> list[Term]:
        (keeps,) = on_tensors(sts, select, [row.take(chosen), row.take(places)])
        return [where((places < 0) | (keeps & (chosen >= 0)), chosen, places)]

    (chosen,) = _fold(sts, slides, _filled(sts, [sts.scalar(-1)], slides), step)
    dtype = start.dtype
    if dtype == BOOL:
        start, updates, reduction = start.int64(), updates.int64(), "min" if reduction == "all" else "max"
    places = where(chosen < 0, x.count, chosen).flat()  # An extra element takes the windows that hold only padding.
    y = scatter(start.expand(x.count + 1), places, updates.flat(), reduction)[:-1]
    return sts.with_shape(y.reshape(*x.sizes), sts.shape_of(x)).cast(dtype)
