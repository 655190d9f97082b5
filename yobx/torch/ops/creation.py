"""Ops that make a tensor from sizes and scalars, or copy one. None of them stores a large constant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx.builder.dtypes import FLOAT64, is_float
from yobx.lowering import bessel
from yobx.lowering.terms import Term, arange, maximum, node, stack, where
from yobx.torch.ops.common import Number, along, aten, formula, register
from yobx.torch.translation.scope import OpContext


@aten("full")
def full(at: OpContext, sizes: Sequence[Number], value: Any) -> Term:
    return at.term(value).expand(*sizes)


@aten("full_like fill.Scalar,Tensor")
def full_like(at: OpContext, x: Term, value: Any) -> Term:
    return at.term(value).expand(x.shape)


@aten("zeros empty.memory_format empty_strided empty_permuted _efficientzerotensor")
def zeros(at: OpContext, sizes: Sequence[Number], memory_layout: Any = None) -> Term:
    return full(at, sizes, 0)


aten("scalar_tensor")(lambda at, value: at.term(value))
aten("ones")(lambda at, sizes: full(at, sizes, 1))
aten("new_full")(lambda at, x, sizes, value: full(at, sizes, value))
aten("new_ones")(lambda at, x, sizes: full(at, sizes, 1))
aten("new_zeros new_empty new_empty_strided")(lambda at, x, sizes, strides=None: full(at, sizes, 0))
aten("ones_like")(lambda at, x: full_like(at, x, 1))
aten("zeros_like empty_like zero")(lambda at, x: full_like(at, x, 0))


@register(["prims.convert_element_type.default"])
@aten(
    "alias alias_copy clone contiguous detach detach_copy lift lift_fresh lift_fresh_copy positive",
    "_to_copy to.dtype,device,dtype_layout,other type_as",
    "resolve_conj resolve_neg _conj conj conj_physical _conj_physical real",
)
def identity(at: OpContext, x: Term, like: Any = None) -> Term:
    """Returns `x`. Even the casts need no more, since the walk casts each result to the dtype that PyTorch inferred."""
    return x


@aten("copy")
def copy(at: OpContext, x: Term, source: Any) -> Term:
    return at.term(source).expand(x.shape).reshape(*x.sizes)


@aten("arange.default,start,start_step")
def arange_op(at: OpContext, start: Number, end: Number = None, step: Number = 1) -> Term:
    if end is None:
        start, end = 0, start
    has_float = any(is_float(x.dtype) if isinstance(x, Term) else isinstance(x, float) for x in (start, end, step))
    if not has_float or at.dtype == np.int64:  # For int64, PyTorch truncates all three first.
        return node("Range", *map(at.size, (start, end, step)))
    # ONNX's Range adds the step again and again, so its rounding errors would accumulate.
    start, end, step = (at.term(x, FLOAT64) for x in (start, end, step))
    places = arange(((end - start) / step).ceil())
    return start + places.float64() * step if is_float(at.dtype) else start.int64() + places * step.int64()


def _evenly_spaced(start: Term, end: Term, count: Term) -> Term:
    """Returns `count` evenly spaced values. The second half counts back from `end`, so that both ends are exact."""
    places = arange(count)
    step = (end - start) / maximum(count - 1, 1).float64()
    is_first_half = places < maximum(count / 2, 1)
    return where(is_first_half, start + places.float64() * step, end - (count - 1 - places).float64() * step)


@aten("linspace.default,Tensor_Tensor,Tensor_Scalar,Scalar_Tensor")
def linspace(at: OpContext, start: Any, end: Any, steps: Number) -> Term:
    return _evenly_spaced(at.term(start).float64(), at.term(end).float64(), at.size(steps))


@aten("logspace.default,Tensor_Tensor,Tensor_Scalar,Scalar_Tensor")
def logspace(at: OpContext, start: Any, end: Any, steps: Number, base: float) -> Term:
    dtype = FLOAT64 if is_float(at.dtype) else at.dtype
    radix = at.term(base, FLOAT64)
    exponents = _evenly_spaced(at.term(start, dtype).float64(), at.term(end, dtype).float64(), at.size(steps))
    return radix**exponents


def _phases(at: OpContext, length: Number, periodic: bool) -> Term:
    """Returns each element's position in a window, from 0 to 1. A window of length 1 has the position 0.5."""
    count = at.size(length)
    return where(count.equals(1), 0.5, arange(count).float64() / (count if periodic else count - 1).float64())


@aten("hamming_window.default,periodic,periodic_alpha,periodic_alpha_beta")
def hamming_window(
    at: OpContext, length: Number, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Term:
    return where(at.size(length).equals(1), 1, alpha - beta * (_phases(at, length, periodic) * (2 * math.pi)).cos())


@aten("hann_window.default,periodic")
def hann_window(at: OpContext, length: Number, periodic: bool = True) -> Term:
    return hamming_window(at, length, periodic, alpha=0.5, beta=0.5)


@aten("bartlett_window.default,periodic")
def bartlett_window(at: OpContext, length: Number, periodic: bool = True) -> Term:
    return 1 - abs(2 * _phases(at, length, periodic) - 1)


@aten("blackman_window.default,periodic")
def blackman_window(at: OpContext, length: Number, periodic: bool = True) -> Term:
    angles = _phases(at, length, periodic) * (2 * math.pi)
    return 0.42 - 0.5 * angles.cos() + 0.08 * (2 * angles).cos()


@aten("kaiser_window.default,periodic,beta")
def kaiser_window(at: OpContext, length: Number, periodic: bool = True, beta: float = 12.0) -> Term:
    offsets = 2 * _phases(at, length, periodic) - 1
    peak = abs(at.term(beta, FLOAT64))
    x = peak * maximum(1 - offsets * offsets, 0).sqrt()
    return bessel.scaled_i(x, 0) / bessel.scaled_i(peak, 0) * (x - peak).exp()


@aten("eye.default,m")
def eye(at: OpContext, rows: Number, columns: Number = None) -> Term:
    return arange(at.size(rows))[:, None].equals(arange(at.size(rows if columns is None else columns)))


@aten("one_hot")
def one_hot(at: OpContext, x: Term, classes: Number) -> Term:
    infers_classes = not isinstance(classes, Term) and classes < 0
    return x[..., None].equals(arange(x.max() + 1 if infers_classes else at.size(classes)))


aten("tril")(lambda at, x, diagonal: node("Trilu", x, at.size(diagonal), upper=0))
aten("triu")(lambda at, x, diagonal: node("Trilu", x, at.size(diagonal), upper=1))


def _diagonal_numbers(at: OpContext, rows: Number, columns: Number) -> Term:
    """Returns a matrix that holds the diagonal of each element: 0 for the main diagonal, and positive above it."""
    return arange(at.size(columns)) - arange(at.size(rows))[:, None]


aten("tril_indices")(lambda at, rows, columns, offset: node("NonZero", _diagonal_numbers(at, rows, columns) <= offset))
aten("triu_indices")(lambda at, rows, columns, offset: node("NonZero", _diagonal_numbers(at, rows, columns) >= offset))


@formula("affine_grid_generator")
def affine_grid(at: OpContext, theta: Term, sizes: Sequence[Number], align_corners: bool) -> Term:
    """Computes the grid without ONNX's AffineGrid, which divides by zero on an axis of size 1 and needs opset 20."""
    spatial = [at.size(size) for size in sizes[2:]]
    coordinates = []
    for axis, size in enumerate(spatial):
        steps = maximum(size - 1 if align_corners else size, 1).float64()
        centred = (2 * arange(size) + 1 - size).float64() / steps
        coordinates.append(along(centred.cast(theta.dtype), axis, len(spatial)).expand(*spatial))
    points = stack([*coordinates[::-1], theta.constant(1).expand(*spatial)], -1)
    rows = points.reshape(points.count / (len(spatial) + 1), len(spatial) + 1)
    return (rows @ theta.T).reshape(theta.size(0), *spatial, len(spatial))
