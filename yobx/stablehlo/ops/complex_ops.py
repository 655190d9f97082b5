"""Arithmetic on complex tensors, and Fourier transforms. JAX itself writes most functions in real arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.lowering import arithmetic, fourier
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term, call, in_float64, where
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import on_complex, on_real_parts
from yobx.stablehlo.translation.scope import Scope, onnx_dtype


def _apply(function: Callable[..., Complex | Term], sts: Scope, op: Op) -> Term:
    """`function` gets a `Complex` for each complex input, and a term for any other."""
    y, dtype = function(*(sts.parts(x) if x.is_complex else sts.term(x) for x in op.inputs)), onnx_dtype(op.outputs[0])
    return y.cast(dtype) if isinstance(y, Term) else sts.joined(y.map(lambda part: part.cast(dtype)))


def _divide(a: Complex, b: Complex) -> Complex:
    """As in C, dividing by 0 gives an infinity, and dividing by an infinity gives 0."""
    quotient = a.divided_by(b).replaced((b.real.is_inf() | b.imag.is_inf()) & _is_finite(a), 0)
    return Complex(*(where(b.is_zero(), part / b.real, y) for part, y in zip(a, quotient, strict=True)))


def _is_finite(z: Complex) -> Term:
    return (z.real * 0).equals(z.imag * 0)


def _expm1(z: Complex) -> Complex:
    half = (z.imag / 2).sin()
    return Complex(call(arithmetic.expm1, z.real) * z.imag.cos() - 2 * half * half, z.exp().imag)


def _tan(z: Complex) -> Complex:
    return Complex(*Complex(z.imag, z.real).tanh()[::-1])


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": Complex.magnitude,
    "complex": Complex,
    "cosine": in_float64(Complex.cos),
    "divide": _divide,
    "exponential": Complex.exp,
    "exponential_minus_one": in_float64(_expm1),
    "imag": lambda z: z.imag,
    "log": in_float64(Complex.log),
    "multiply": Complex.times,
    "power": in_float64(Complex.power),
    "real": lambda z: z.real,
    "rsqrt": lambda z: _divide(z.constant(1), z.sqrt()),
    "sign": Complex.sign,
    "sine": in_float64(Complex.sin),
    "sqrt": Complex.sqrt,
    "tan": in_float64(_tan),
    "tanh": in_float64(Complex.tanh),
}
for _op_type, _function in _FUNCTIONS.items():
    on_complex(_op_type)(partial(_apply, _function))


@on_complex("convert")
def convert_convert(sts: Scope, op: Op) -> Term:
    (x,), (y,) = op.inputs, op.outputs
    if y.is_complex:
        return _apply(lambda z: z if x.is_complex else Complex.from_real(z), sts, op)
    return ~sts.parts(x).is_zero() if y.dtype == BOOL else on_real_parts(sts, op, [sts.parts(x).real])[0]


@on_complex("compare")
def convert_compare(sts: Scope, op: Op) -> Term:
    if (direction := op.attributes["comparison_direction"]) not in ("EQ", "NE"):
        raise ConversionError("it orders complex numbers")
    is_equal = _apply(Complex.equals, sts, op)
    return is_equal if direction == "EQ" else ~is_equal


@on_complex("fft")
def convert_fft(sts: Scope, op: Op) -> Term:
    kind, lengths = op.attributes["fft_type"], op.attributes["fft_length"]
    x, rank = sts.term(op.inputs[0]), op.inputs[0].rank
    axes = range(rank - len(lengths), rank)
    if kind == "RFFT":
        x = fourier.transform(x[..., None], axes[-1]).cut(axes[-1], 0, lengths[-1] // 2 + 1)
    for axis in axes[:-1] if "R" in kind else axes:
        x = fourier.transform(x, axis, inverse=kind.startswith("I"))
    return fourier.from_half_spectrum(x, sts.scalar(lengths[-1])) if kind == "IRFFT" else x
