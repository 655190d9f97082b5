"""Converters for matrix products and attention."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from yobx.builder.dtypes import BOOL, is_float
from yobx.builder.marks import Mark, marked
from yobx.lowering.einsum import einsum
from yobx.lowering.terms import Term, arange, concat, node, where
from yobx.torch.ops.common import Number, aten, formula, is_one, known, numeric, register, scaled
from yobx.torch.ops.random import dropped
from yobx.torch.ops.reductions import total
from yobx.torch.translation.scope import OpContext


@aten("matmul linalg_matmul mm.default,dtype bmm.default,dtype mv dot vdot _int_mm")
def matmul(at: OpContext, x: Term, y: Term) -> Term:
    x, y = at.term(x), at.term(y)
    with marked(at.g, Mark.MAY_BE_EMPTY):
        return x @ y


@register(["transformers.grouped_mm_fallback.default"])
def grouped_matmul(at: OpContext, x: Term, weights: Term, ends: Term) -> Term:
    """Multiplies the rows up to each of `ends` by one expert's weights. Any rows after the last end give zeros."""
    bounds = ends.int64().pad(0, 1, 0)
    experts = range(known(weights.size(0), "its number of experts"))
    y = concat([matmul(at, x[bounds[index] : bounds[index + 1]], weights[index]) for index in experts])
    return y.pad(0, 0, x.size(0) - y.size(0)).reshape(x.size(0), weights.size(2))


def _scaled_sum(at: OpContext, start: Term, y: Term, beta: Number, alpha: Number) -> Term:
    """Returns `beta * start + alpha * y`. If `beta` is 0, `start` is ignored even where it is NaN, as in PyTorch."""
    y = scaled(at, numeric(y), alpha)
    if not isinstance(beta, Term) and beta == 0:
        return y
    return y + scaled(at, numeric(at.term(start)), beta)


@aten("addmm")
def add_product(at: OpContext, start: Term, x: Term, y: Term, beta: Number, alpha: Number) -> Term:
    if is_one(alpha) and is_one(beta) and is_float(at.dtype) and x.static_size(1):
        return node("Gemm", at.term(x), at.term(y), at.term(start))
    return add_matmul(at, start, x, y, beta, alpha)


@aten("addmv baddbmm")
def add_matmul(at: OpContext, start: Term, x: Term, y: Term, beta: Number, alpha: Number) -> Term:
    # PyTorch applies the factors to sums in float32, which may exceed the range of float16 until then.
    is_scaled = not is_one(alpha) or isinstance(beta, Term) or beta not in (0, 1)
    at = replace(at, widens=is_scaled)
    return _scaled_sum(at, start, matmul(at, x, y), beta, alpha)


@formula("addbmm")
def add_summed_matmul(at: OpContext, start: Term, x: Term, y: Term, beta: Number, alpha: Number) -> Term:
    return _scaled_sum(at, start, total(matmul(at, x, y), 0), beta, alpha)


@aten("outer ger")
def outer(at: OpContext, x: Term, y: Term) -> Term:
    return numeric(at.term(x))[:, None] * numeric(at.term(y))


@formula("addr")
def add_outer(at: OpContext, start: Term, x: Term, y: Term, beta: Number, alpha: Number) -> Term:
    return _scaled_sum(at, start, outer(at, x, y), beta, alpha)


@aten("linear")
def linear(at: OpContext, x: Term, weight: Term, bias: Term | None) -> Term:
    x, weight = at.term(x), at.term(weight)
    bias = None if bias is None else at.term(bias)
    # For matrices, Gemm reads the weight without a Transpose. For more axes, a reshaped Gemm would be valid too, but
    # we choose MatMul because onnxruntime's fusions and its quantiser look for it.
    if (x.rank, weight.rank) == (2, 2) and weight.static_size(1) and is_float(at.dtype):
        return node("Gemm", x, weight, bias, transB=1)
    y = matmul(at, x, weight.T if weight.rank > 1 else weight)
    return y if bias is None else y + bias


@aten("bilinear")
def bilinear(at: OpContext, x: Term, y: Term, weight: Term, bias: Term | None) -> Term:
    result = einsum("...i,oij,...j->...o", at.term(x), at.term(weight), at.term(y))
    return result if bias is None else result + at.term(bias)


@aten("einsum")
def sum_of_products(at: OpContext, equation: str, tensors: list[Term], path: Any) -> Term:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:  # The implicit result has the ellipsis, and then the labels that occur once, in sorted order.
        ellipsis = "..." if "..." in terms else ""
        result = ellipsis + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    return einsum(f"{terms}->{result}", *(numeric(at.term(x)) for x in tensors), broadcasts=True)


@aten("tensordot")
def tensordot(at: OpContext, x: Term, y: Term, x_dims: list[int], y_dims: list[int]) -> Term:
    left = [chr(ord("a") + axis) for axis in range(x.rank)]
    right = [chr(ord("A") + axis) for axis in range(y.rank)]
    for a, b in zip(x_dims, y_dims, strict=True):
        right[b] = left[a]
    result = [label for label in left + right if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(result)}", at.term(x), at.term(y), broadcasts=True)


@formula("scaled_dot_product_attention")
def attention(
    at: OpContext,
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
        k, v = (_repeat_heads(x, q.size(-3)) for x in (k, v))
    scale = 1 / q.size(-1).float64().sqrt() if scale is None else scale
    scores = (q * at.term(scale)) @ k.T
    if is_causal:
        scores = scores + where(arange(k.size(-2)) <= arange(q.size(-2))[:, None], at.term(0), -math.inf)
    if mask is None:
        return dropped(at, node("Softmax", scores, axis=scores.rank - 1), dropout)[0] @ v
    # A query whose keys are all masked gives zeros. `has_keys` and `bias` depend on the mask alone, so layers that
    # have the same mask share their nodes.
    if mask.dtype == BOOL:
        has_keys = mask.any(-1, keepdims=True)
        bias = where(mask | ~has_keys, at.term(0), -math.inf)
    else:
        has_keys = (~mask.equals(-math.inf)).any(-1, keepdims=True)
        bias = where(has_keys, at.term(mask), 0)
    weights = dropped(at, node("Softmax", scores + bias, axis=scores.rank - 1), dropout)[0]
    return (weights @ v) * at.term(has_keys)


def _repeat_heads(x: Term, heads: Term) -> Term:
    """Repeats each head of keys or values until there are `heads` of them, for grouped-query attention."""
    *batch, groups, length, width = x.sizes
    return x[..., None, :, :].expand(heads / groups, 1, 1).reshape(*batch, heads, length, width)


@formula("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    at: OpContext, q: Term, k: Term, v: Term, dropout: float, is_causal: bool, mask: Any, scale: Any
) -> list[Term]:
    return [attention(at, q, k, v, mask, dropout, is_causal, scale, is_grouped=True)]
