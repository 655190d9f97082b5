"""Ops on complex tensors. A converter sees such a tensor as a `Complex`, which is a pair of real terms."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term, where
from yobx.torch.analysis.tensors import is_complex
from yobx.torch.ops import creation, gather_scatter, reductions, shapes, views  # noqa: F401  (They fill BUILT_IN.)
from yobx.torch.ops.common import Number, formula, register
from yobx.torch.ops.products import matmul
from yobx.torch.registry import BUILT_IN, COMPLEX, overloads
from yobx.torch.translation.scope import OpContext

#: The ops whose converter for real tensors can run on the real part and on the imaginary part separately.
_PARTWISE = """
    alias broadcast_to cat clone contiguous cumsum detach diagonal expand flatten.using_ints flip gather index.Tensor
    index_select lift_fresh_copy mean.default,dim narrow neg permute repeat reshape roll select.int select_scatter
    slice.Tensor slice_scatter squeeze.default,dim,dims stack sum.default,dim_IntList t transpose.int transpose_ tril
    triu unflatten.int unsqueeze view _unsafe_view zeros zeros_like new_zeros empty.memory_format empty_like
    resolve_conj resolve_neg chunk split.Tensor split_with_sizes unbind.int copy numpy_T mT unfold
"""


def complex_op(*patterns: str) -> Callable[..., Any]:
    """Works like `formula`, but the converter is used when an argument or a result of the op is complex."""
    return register(overloads(" ".join(patterns)), widens=True, table=COMPLEX)


def as_complex(at: OpContext, value: Any) -> Complex:
    """Returns a real or complex term or number as a `Complex` of the result's precision."""
    if isinstance(value, Complex):
        return value.map(at.term)
    if isinstance(value, Term):
        return Complex.from_real(at.term(value))
    return Complex(at.term(value.real), at.term(value.imag))


def _partwise(real_converter: Callable[..., Any], data_count: int) -> Callable[..., Any]:
    """Makes a converter that runs `real_converter` on the real parts, and then on the imaginary parts.

    The first `data_count` arguments hold data, so a real tensor among them gets an imaginary part of zero. A real
    tensor among the other arguments, such as an index, goes unchanged to both runs.
    """

    def convert(at: OpContext, *arguments: Any) -> Any:
        def part_of(value: Any, part: int, is_data: bool) -> Any:
            if isinstance(value, list):
                return [part_of(item, part, is_data) for item in value]
            if isinstance(value, Complex) or (is_data and isinstance(value, Term) and value.rank):
                return as_complex(at, value)[part]
            return value

        def run_on(part: int) -> Any:
            return real_converter(at, *(part_of(x, part, index < data_count) for index, x in enumerate(arguments)))

        real, imag = run_on(0), run_on(1)
        if isinstance(real, list):
            return [Complex(*parts) for parts in zip(real, imag, strict=True)]
        return Complex(real, imag) if is_complex(at.result) else real

    return convert


for _name in overloads(_PARTWISE):
    _data_count = 2 if "scatter" in _name or ".copy" in _name else 1
    register([_name], table=COMPLEX)(_partwise(BUILT_IN[_name].function, _data_count))

complex_op("sym_size.int")(lambda at, x, dim: x.real.size(dim))
complex_op("sym_numel")(lambda at, x: x.real.count)
complex_op("complex")(lambda at, real, imag: Complex(real.expand(imag.shape), imag.expand(real.shape)))
complex_op("polar")(lambda at, radius, angle: Complex(radius * angle.cos(), radius * angle.sin()))
complex_op("view_as_complex view_as_complex_copy")(lambda at, x: Complex.from_pairs(x))
complex_op("view_as_real view_as_real_copy")(lambda at, x: x.pairs())
complex_op("real")(lambda at, x: x.real)
complex_op("imag")(lambda at, x: x.imag)
complex_op("abs absolute")(lambda at, x: x.magnitude())
complex_op("angle")(lambda at, x: x.angle())
complex_op("conj _conj conj_physical _conj_physical")(lambda at, x: x.conjugate())
complex_op("exp")(lambda at, x: x.exp())
complex_op("log")(lambda at, x: x.log())
complex_op("sqrt")(lambda at, x: x.sqrt())
complex_op("reciprocal")(lambda at, x: as_complex(at, 1).divided_by(x))
complex_op("scalar_tensor")(as_complex)


@complex_op("sgn")
def sign(at: OpContext, x: Complex) -> Complex:
    return x.map(lambda part: where(x.is_zero(), 0, part / x.magnitude()))


@complex_op("matmul mm bmm mv dot")
def complex_matmul(at: OpContext, x: Complex, y: Complex) -> Complex:
    return x.times(y, partial(matmul, at))


@complex_op("linalg_vector_norm")
def vector_norm(at: OpContext, x: Complex, order: float | None, dims: Any, keepdim: bool) -> Term:
    return reductions.norm(at.term(x.magnitude()), order, dims, keepdim)


@complex_op("full")
def full(at: OpContext, sizes: list[Number], value: Any) -> Complex:
    return as_complex(at, value).map(lambda part: part.expand(*sizes))


@formula("angle")
def angle_of_real(at: OpContext, x: Term) -> Term:
    """Returns pi for a negative number, NaN for NaN, and 0 for any other number."""
    return where(at.term(x).is_nan(), math.nan, (at.term(x) < 0).cast(at.dtype) * math.pi)


@complex_op("_to_copy to.dtype,device,dtype_layout,other type_as")
def cast(at: OpContext, x: Any, like: Any = None) -> Any:
    if is_complex(at.result):
        return as_complex(at, x)
    if isinstance(x, Term):
        return x
    return ~x.is_zero() if at.dtype == BOOL else x.real


def _is_real(value: Any) -> bool:
    return not isinstance(value, Complex | complex)


@complex_op("mul.Tensor,Scalar")
def multiply(at: OpContext, x: Any, y: Any) -> Complex:
    if _is_real(x):
        x, y = y, x
    if _is_real(y):
        return as_complex(at, x).map(lambda part: part * at.term(y))
    return as_complex(at, x).times(as_complex(at, y))


@complex_op("div.Tensor,Scalar")
def divide(at: OpContext, x: Any, y: Any) -> Complex:
    if _is_real(y):
        return as_complex(at, x).map(lambda part: part / at.term(y))
    return as_complex(at, x).divided_by(as_complex(at, y))


@complex_op("add.Tensor,Scalar")
def add(at: OpContext, x: Any, y: Any, alpha: Any) -> Complex:
    left, right = as_complex(at, x), multiply(at, as_complex(at, y), alpha)
    return Complex(left.real + right.real, left.imag + right.imag)


complex_op("sub.Tensor,Scalar")(lambda at, x, y, alpha: add(at, x, y, -alpha))


@complex_op("where.self")
def choose(at: OpContext, condition: Term, x: Any, y: Any) -> Complex:
    x, y = as_complex(at, x), as_complex(at, y)
    return Complex(where(condition, x.real, y.real), where(condition, x.imag, y.imag))


@complex_op("pow.Tensor_Scalar")
def power(at: OpContext, x: Complex, exponent: Any) -> Complex:
    if not isinstance(exponent, int | float) or exponent <= 0:
        raise ConversionError("a complex base needs a real and positive exponent")
    general = multiply(at, x.log(), exponent).exp().map(lambda part: where(x.is_zero(), 0, part))
    return x.times(x) if exponent == 2 else general


@complex_op("constant_pad_nd")
def pad(at: OpContext, x: Complex, amounts: Any, value: Any) -> Complex:
    fill = as_complex(at, value)
    real = shapes.pad(at, x.real, amounts, "constant", fill.real)
    imag = shapes.pad(at, x.imag, amounts, "constant", fill.imag)
    return Complex(real, imag)
