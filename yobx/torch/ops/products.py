"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import Any

from yobx.builder.dtypes import BOOL, is_float
from yobx.builder.lowering.einsum import einsum
from yobx.builder.lowering.terms import Term, arange, node, where
from yobx.torch.ops.common import Number, aten, formula, numeric, scaled, squeezed
from yobx.torch.ops.random import dropped
from yobx.torch.ops.reductions import total
from yobx.torch.scope import Site


@aten("matmul linalg_matmul mm.default,dtype bmm.default,dtype mv dot vdot _int_mm")
def matmul(at: Site, x: Term, y: Term) -> Term:
    """A vector becomes a matrix first: with one, onnxruntime's kernel fails on empty operands."""
    x, y, vectors = at.term(x), at.term(y), [axis for axis, one in ((-2, x), (-1, y)) if one.rank == 1]
    return squeezed((x[None] if x.rank == 1 else x) @ (y[:, None] if y.rank == 1 else y), vectors)


def _plus(at: Site, start: Term, y: Term, beta: Number, alpha: Number) -> Term:
    """With a beta of 0, even NaN in `start` is ignored."""
    y = scaled(at, numeric(y), alpha)
    return y if not isinstance(beta, Term) and beta == 0 else y + scaled(at, numeric(at.term(start)), beta)


@aten("addmm")
def add_product(at: Site, start: Term, x: Term, y: Term, beta: Number, alpha: Number) -> Term:
    is_plain = all(isinstance(factor, int | float) and factor == 1 for factor in (alpha, beta))
    if is_plain and is_float(at.dtype) and x.static_size(1):
        return node("Gemm", at.term(x), at.term(y), at.term(start))
    return _plus(at, start, matmul(at, x, y), beta, alpha)


aten("addmv baddbmm")(lambda at, start, x, y, *factors: _plus(at, start, matmul(at, x, y), *factors))
aten("addbmm")(lambda at, start, x, y, *factors: _plus(at, start, total(matmul(at, x, y), 0), *factors))
aten("outer ger")(lambda at, x, y: numeric(at.term(x))[:, None] * numeric(at.term(y)))
aten("addr")(
    lambda at, start, x, y, *factors: _plus(at, start, numeric(at.term(x))[:, None] * numeric(at.term(y)), *factors)
)


@aten("linear")
def linear(at: Site, x: Term, weight: Term, bias: Term | None) -> Term:
    x, weight, bias = at.term(x), at.term(weight), None if bias is None else at.term(bias)
    # Gemm reads the weight as it is. For more axes, onnxruntime's fusions and its quantiser look for MatMul.
    if (x.rank, weight.rank) == (2, 2) and weight.static_size(1) and is_float(at.dtype):
        return node("Gemm", x, weight, bias, transB=1)
    y = matmul(at, x, weight.T if weight.rank > 1 else weight)
    return y if bias is None else y + bias


@aten("bilinear")
def bilinear(at: Site, x: Term, y: Term, weight: Term, bias: Term | None) -> Term:
    result = einsum("...i,oij,...j->...o", at.term(x), at.term(weight), at.term(y))
    return result if bias is None else result + at.term(bias)


@aten("einsum")
def sum_of_products(at: Site, equation: str, tensors: list[Term], path: Any) -> Term:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." * ("..." in terms) + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    return einsum(f"{terms}->{result}", *(numeric(at.term(x)) for x in tensors), broadcasts=True)


@aten("tensordot")
def tensordot(at: Site, x: Term, y: Term, own: list[int], theirs: list[int]) -> Term:
    left, right = ([chr(start + axis) for axis in range(one.rank)] for start, one in ((ord("a"), x), (ord("A"), y)))
    for a, b in zip(own, theirs, strict=True):
        right[b] = left[a]
    result = [label for label in left + right if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(result)}", at.term(x), at.term(y), broadcasts=True)


@formula("scaled_dot_product_attention")
def attention(
    at: Site,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    dropout: float,
    is_causal: bool,
    scale: Any,
    is_grouped: bool = False,
) -> Term:
    q, k, v = map(at.term, (q, k, v))
    if is_grouped:
        k, v = (_with_heads(x, q.size(-3)) for x in (k, v))
    scale = 1 / q.size(-1).float64().sqrt() if scale is None else scale
    scores = (q * at.term(scale)) @ k.T
    if is_causal:
        scores = scores + where(arange(k.size(-2)) <= arange(q.size(-2))[:, None], at.term(0), -math.inf)
    if mask is None:
        return dropped(at, node("Softmax", scores, axis=scores.rank - 1), dropout)[0] @ v
    # A query that may see no key gives zeros. All of this depends on the mask alone, so layers share it.
    is_live = (mask if mask.dtype == BOOL else ~mask.equals(-math.inf)).any(-1, keepdims=True)
    bias = where(mask | ~is_live, at.term(0), -math.inf) if mask.dtype == BOOL else where(is_live, at.term(mask), 0)
    return (dropped(at, node("Softmax", scores + bias, axis=scores.rank - 1), dropout)[0] @ v) * at.term(is_live)


def _with_heads(x: Term, heads: Term) -> Term:
    *batch, own, length, width = x.sizes
    return x[..., None, :, :].expand(heads / own, 1, 1).reshape(*batch, heads, length, width)


@formula("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    at: Site, q: Term, k: Term, v: Term, dropout: float, is_causal: bool, mask: Any, scale: Any
) -> list[Term]:
    return [attention(at, q, k, v, mask, dropout, is_causal, scale, is_grouped=True)]
