"""Ops on complex tensors, which are pairs of real terms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.builder.lowering.complex_numbers import Complex
from yobx.builder.lowering.terms import Term, where
from yobx.torch.ops import indexing, reductions, shapes, tensor_build, views  # noqa: F401  (Their formulas are reused.)
from yobx.torch.ops.common import formula, register
from yobx.torch.ops.products import matmul
from yobx.torch.registry import BUILT_IN, COMPLEX, overloads
from yobx.torch.scope import Site
from yobx.torch.tensors import is_complex

#: These treat both parts alike, and apart.
_PARTWISE = """
    alias broadcast_to cat clone contiguous cumsum detach diagonal expand flatten.using_ints flip gather index.Tensor
    index_select lift_fresh_copy mean.default,dim narrow neg permute repeat reshape roll select.int select_scatter
    slice.Tensor slice_scatter squeeze.default,dim,dims stack sum.default,dim_IntList t transpose.int transpose_ tril
    triu unflatten.int unsqueeze view _unsafe_view zeros zeros_like new_zeros empty.memory_format empty_like
    resolve_conj resolve_neg chunk split.Tensor split_with_sizes unbind.int copy numpy_T mT unfold
"""


def complex_op(*patterns: str) -> Callable[..., Any]:
    return register(overloads(" ".join(patterns)), widens=True, table=COMPLEX)


def as_complex(at: Site, value: Any) -> Complex:
    if isinstance(value, Complex):
        return value.map(at.term)
    return (
        Complex.from_real(at.term(value))
        if isinstance(value, Term)
        else Complex(at.term(value.real), at.term(value.imag))
    )


def _partwise(function: Callable[..., Any], takes_two: bool) -> Callable[..., Any]:
    def convert(at: Site, *arguments: Any) -> Any:
        def part(index: int, value: Any, is_data: bool) -> Any:
            if isinstance(value, list):
                return [part(index, item, is_data) for item in value]
            return (
                as_complex(at, value)[index]
                if isinstance(value, Complex) or (is_data and isinstance(value, Term) and value.rank)
                else value
            )

        real, imag = (function(at, *(part(i, x, k <= takes_two) for k, x in enumerate(arguments))) for i in (0, 1))
        if isinstance(real, list):
            return [Complex(*parts) for parts in zip(real, imag, strict=True)]
        return Complex(real, imag) if is_complex(at.result) else real

    return convert


for _name in overloads(_PARTWISE):
    register([_name], table=COMPLEX)(_partwise(BUILT_IN[_name].function, "scatter" in _name or ".copy" in _name))

complex_op("sym_size.int")(lambda at, x, dim: x.real.size(dim))
complex_op("sym_numel")(lambda at, x: x.real.count)
complex_op("complex")(lambda at, real, imag: Complex(real.expand(imag.shape), imag.expand(real.shape)))
complex_op("polar")(lambda at, size, angle: Complex(size * angle.cos(), size * angle.sin()))
complex_op("view_as_complex view_as_complex_copy")(lambda at, x: Complex.from_pairs(x))
complex_op("view_as_real view_as_real_copy")(lambda at, x: x.pairs())
complex_op("real")(lambda at, x: x.real)
complex_op("imag")(lambda at, x: x.imag)
complex_op("abs absolute")(lambda at, x: x.size())
complex_op("angle")(lambda at, x: x.angle())
complex_op("conj _conj conj_physical _conj_physical")(lambda at, x: x.conjugate())
complex_op("exp")(lambda at, x: x.exp())
complex_op("log")(lambda at, x: x.log())
complex_op("sqrt")(lambda at, x: x.sqrt())
complex_op("reciprocal")(lambda at, x: as_complex(at, 1).over(x))
complex_op("sgn")(lambda at, x: x.map(lambda part: where(x.is_zero(), 0, part / x.size())))
complex_op("matmul mm bmm mv dot")(lambda at, x, y: x.times(y, lambda a, b: matmul(at, a, b)))
complex_op("linalg_vector_norm")(lambda at, x, *how: reductions.norm(at.term(x.size()), *how))
complex_op("full")(lambda at, sizes, value: as_complex(at, value).map(lambda part: part.expand(*sizes)))
complex_op("scalar_tensor")(as_complex)
formula("angle")(lambda at, x: where(at.term(x).is_nan(), math.nan, (at.term(x) < 0).cast(at.dtype) * math.pi))


@complex_op("_to_copy to.dtype,device,dtype_layout,other type_as")
def cast(at: Site, x: Any, like: Any = None) -> Any:
    if is_complex(at.result):
        return as_complex(at, x)
    return x if isinstance(x, Term) else ~x.is_zero() if at.dtype == BOOL else x.real


def _is_real(value: Any) -> bool:
    return not isinstance(value, Complex | complex)


@complex_op("mul.Tensor,Scalar")
def multiply(at: Site, x: Any, y: Any) -> Complex:
    x, y = (y, x) if _is_real(x) else (x, y)
    return (
        as_complex(at, x).map(lambda part: part * at.term(y))
        if _is_real(y)
        else as_complex(at, x).times(as_complex(at, y))
    )


@complex_op("div.Tensor,Scalar")
def divide(at: Site, x: Any, y: Any) -> Complex:
    return (
        as_complex(at, x).map(lambda part: part / at.term(y))
        if _is_real(y)
        else as_complex(at, x).over(as_complex(at, y))
    )


@complex_op("add.Tensor,Scalar")
def add(at: Site, x: Any, y: Any, alpha: Any) -> Complex:
    return Complex(*(a + b for a, b in zip(as_complex(at, x), multiply(at, as_complex(at, y), alpha), strict=True)))


complex_op("sub.Tensor,Scalar")(lambda at, x, y, alpha: add(at, x, y, -alpha))
complex_op("where.self")(
    lambda at, mask, x, y: Complex(
        *(where(mask, a, b) for a, b in zip(as_complex(at, x), as_complex(at, y), strict=True))
    )
)


@complex_op("pow.Tensor_Scalar")
def power(at: Site, x: Complex, exponent: Any) -> Complex:
    if not isinstance(exponent, int | float) or exponent <= 0:
        raise ConversionError("a complex base needs a real and positive exponent")
    general = multiply(at, x.log(), exponent).exp().map(lambda part: where(x.is_zero(), 0, part))
    return x.times(x) if exponent == 2 else general


@complex_op("constant_pad_nd")
def pad(at: Site, x: Complex, amounts: Any, value: Any) -> Complex:
    return Complex(
        *(
            BUILT_IN["aten.constant_pad_nd.default"].function(at, part, amounts, fill)
            for part, fill in zip(x, as_complex(at, value), strict=True)
        )
    )
