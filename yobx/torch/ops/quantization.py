"""Fake quantisation, and the `quantized_decomposed` ops that `convert_pt2e` leaves in a graph.

They become QuantizeLinear and DequantizeLinear where `lowering.quantization` can write those, and else arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT32, is_float
from yobx.lowering import quantization
from yobx.lowering.quantization import Grid, Quantizer, grid_of
from yobx.lowering.terms import Term, maximum, minimum
from yobx.torch.analysis.tensors import as_array, as_tensor
from yobx.torch.internals.operators import OBSERVED_FAKE_QUANTIZE
from yobx.torch.ops.common import along, formula, known, register
from yobx.torch.tracing.quantized_modules import OBSERVERS_ARE_ON
from yobx.torch.translation.scope import OpContext


def _contents(value: Any) -> Any:
    """Returns a number as it is, and the contents of a term, which are None unless it is constant."""
    return value.known if isinstance(value, Term) else value


def _grid(x: Term, scale: Any, zero: Any, axis: int | None, low: Any, high: Any, dtype: Any = None) -> Grid | None:
    return grid_of(x, _contents(scale), _contents(zero), _contents(low), _contents(high), axis, dtype)


def _aligned(at: OpContext, value: Any, x: Term, axis: int | None, dtype: Any = None) -> Term:
    """Returns a scale or a zero point as a term that broadcasts against `x`."""
    term = at.term(value, x.dtype if dtype is None else dtype)
    return term.reshape() if axis is None else along(term, axis, x.rank)


def _quantizer(grid: Grid, inverse: np.ndarray) -> Quantizer:
    """PyTorch multiplies by the `inverse` of the step, which its ops compute in float32 or in float64."""
    inverse = np.asarray(inverse, FLOAT32).reshape(grid.step.shape)

    def run(x: np.ndarray) -> np.ndarray:
        zero = grid.aligned(grid.zero_point, x.ndim).astype(FLOAT32)
        with np.errstate(all="ignore"):
            offsets = np.rint(x * grid.aligned(inverse, x.ndim))
        return np.clip(offsets, grid.lowest - zero, grid.highest - zero) * grid.aligned(grid.step, x.ndim)

    def rounding(x: Term) -> Term:
        return (x * grid.aligned(inverse, x.rank)).round() * grid.aligned(grid.step, x.rank)

    return Quantizer(grid, run, rounding)


def _fake_quantize(at: OpContext, x: Term, scale: Any, zero: Any, axis: int | None, low: int, high: int) -> Term:
    # Only per channel does PyTorch take a zero point that is no integer, and it adds that one before it rounds.
    is_fractional = axis is not None and is_float(zero.dtype)
    grid = None if is_fractional else _grid(x, scale, zero, axis, low, high)
    if grid is not None and (pair := quantization.fake_quantize(x, _quantizer(grid, 1 / grid.step))) is not None:
        return pair
    scale, zero = (_aligned(at, value, x, axis) for value in (scale, zero))
    levels = (x * (1 / scale) + zero).round() if is_fractional else (x * (1 / scale)).round() + zero
    return (minimum(maximum(levels, low), high) - zero) * scale


@formula("fake_quantize_per_tensor_affine.default,tensor_qparams")
def fake_quantize(at: OpContext, x: Term, scale: Any, zero: Any, low: int, high: int) -> Term:
    return _fake_quantize(at, x, scale, zero, None, low, high)


@formula("fake_quantize_per_channel_affine")
@register(["quantized_decomposed.fake_quant_per_channel.default"], widens=True)
def fake_quantize_channels(at: OpContext, x: Term, scale: Term, zero: Term, axis: int, low: int, high: int) -> Term:
    return _fake_quantize(at, x, scale, zero, axis, low, high)


def _with_mask(at: OpContext, x: Term, scale: Any, zero: Any, axis: int | None, low: int, high: int) -> list[Term]:
    """Also returns where no clipping took place."""
    levels = (x * (1 / _aligned(at, scale, x, axis))).round() + _aligned(at, zero, x, axis)
    return [_fake_quantize(at, x, scale, zero, axis, low, high), (levels >= low) & (levels <= high)]


@formula("fake_quantize_per_tensor_affine_cachemask")
def fake_quantize_with_mask(at: OpContext, x: Term, scale: Any, zero: Any, low: int, high: int) -> list[Term]:
    return _with_mask(at, x, scale, zero, None, low, high)


formula("fake_quantize_per_channel_affine_cachemask")(_with_mask)


@formula("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_quantize_if(at: OpContext, x: Term, scale: Term, zero: Term, is_on: Term, low: int, high: int) -> list[Term]:
    if known(is_on, "whether it is enabled"):
        return _with_mask(at, x, scale, zero, None, low, high)
    return [x, x.constant(True, bool).expand(x.shape)]


@formula("_fake_quantize_learnable_per_channel_affine")
def fake_quantize_learnt_channels(
    at: OpContext, x: Term, scale: Term, zero: Term, axis: int | None, low: int, high: int, gradient_factor: float
) -> Term:
    return _fake_quantize(at, x, scale, zero.float32().round().clip(low, high).int64(), axis, low, high)


@formula("_fake_quantize_learnable_per_tensor_affine")
def fake_quantize_learnt(
    at: OpContext, x: Term, scale: Term, zero: Term, low: int, high: int, gradient_factor: float
) -> Term:
    return fake_quantize_learnt_channels(at, x, scale[0], zero[0], None, low, high, gradient_factor)


def _observed(at: OpContext, x: Term, is_observing: Term, is_on: Term, *rest: Any) -> list[Any]:
    """Converts the op behind `prepare_qat`'s modules. Returns its result, no mask, and its four statistics."""
    statistics, settings = rest[:4], rest[4:]
    if not known(is_on, "whether it is enabled"):
        return [x, None, *statistics]
    if known(is_observing, "whether its observer is on"):
        raise ConversionError(OBSERVERS_ARE_ON)
    arrays = [term.known for term in statistics]
    if any(array is None for array in arrays):
        raise ConversionError("its range must be known at conversion time")
    if not arrays[0].size or not np.isfinite(arrays[:2]).all():
        raise ConversionError("it has observed no range: run the model on data before switching its observers off")
    _, low, high, axis, is_per_channel, _ = settings
    # The op works out the scale and the zero point from the observed range on each call, so it is run once for them.
    sizes = [arrays[0].size if is_per_channel and i == axis % x.rank else 1 for i in range(x.rank)]
    copies, off, on = [*map(as_tensor, arrays)], torch.tensor([0]), torch.tensor([1])
    torch.fused_moving_avg_obs_fake_quant(torch.zeros(sizes), off, on, *copies, *settings)
    smallest, largest, scale, zero = (at.term(array, array.dtype) for array in map(as_array, copies))
    y = _fake_quantize(at, x, scale, zero, axis if is_per_channel else None, low, high)
    return [y, None, smallest, largest, scale, zero]


register(OBSERVED_FAKE_QUANTIZE[:1], widens=True)(lambda *arguments: _observed(*arguments)[0])
register(OBSERVED_FAKE_QUANTIZE[1:2], widens=True)(lambda *arguments: _observed(*arguments)[:1])
register(OBSERVED_FAKE_QUANTIZE[2:], widens=True)(_observed)


def _decomposed(op: str, *overloads: str) -> Callable[[Callable[..., Any]], Any]:
    return register([f"quantized_decomposed.{op}.{kind}" for kind in ("default", *overloads)], widens=True)


@_decomposed("quantize_per_channel")
def quantize(at: OpContext, x: Term, scale: Any, zero: Any, axis: int | None, low: Any, high: Any) -> Term:
    grid = _grid(x, scale, zero, axis, low, high, at.dtype)
    if grid is not None:
        levels = quantization.quantize(x, _quantizer(grid, 1 / np.asarray(_contents(scale))))
        if levels is not None:
            return levels
    inverse = 1 / (scale.float64() if isinstance(scale, Term) and axis is None else scale)
    levels = (x * _aligned(at, inverse, x, axis)).round() + _aligned(at, zero, x, axis)
    return levels.clip(at.term(low, x.dtype), at.term(high, x.dtype))


@_decomposed("dequantize_per_channel")
def dequantize(at: OpContext, x: Term, scale: Any, zero: Any, axis: int | None, low: Any, high: Any, *_: Any) -> Term:
    zero = 0 if zero is None else zero
    grid = _grid(x, scale, zero, axis, low, high, x.dtype)
    if grid is not None and at.dtype == FLOAT32:
        return quantization.dequantize(x, grid)
    offsets = at.term(x) - (_aligned(at, zero, x, axis, at.dtype) if isinstance(zero, Term) else zero)
    return offsets * _aligned(at, scale, x, axis, at.dtype)


def _per_tensor(convert: Callable[..., Term], at: OpContext, x: Term, scale: Any, zero: Any, *rest: Any) -> Term:
    return convert(at, x, scale, zero, None, *rest)


_decomposed("quantize_per_tensor", "tensor", "tensor2")(partial(_per_tensor, quantize))
_decomposed("dequantize_per_tensor", "tensor", "tensor2")(partial(_per_tensor, dequantize))
