"""General dot products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from string import ascii_letters

import numpy as np

from yobx.builder.dtypes import BOOL, is_float
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.einsum import einsum
from yobx.lowering.terms import Term, node
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import built_in, on_complex
from yobx.stablehlo.translation.scope import Scope, onnx_dtype


def sum_of_products(sts: Scope, op: Op, multiply: Callable[[Term, Term], Term]) -> Term:
    """Applies `multiply`, which takes real numbers of one dtype, to the op's first two operands, of any dtypes.

    For booleans the sum is an "or".
    """
    dtype, (x, y) = onnx_dtype(op.outputs[0]), sts.terms(op.inputs[:2])
    if dtype == BOOL:
        return multiply(x.cast(BOOL).cast(np.int32), y.cast(BOOL).cast(np.int32)) > 0
    # A result that is narrower than its operands is rounded once, at the end.
    floats = [each for each in (dtype, x.dtype, y.dtype) if is_float(each)]
    inner = max(floats, key=lambda each: each.itemsize) if is_float(dtype) else dtype
    if inner.itemsize == 2 and len(set(floats)) > 1:  # Neither float16 nor bfloat16 holds the other.
        inner = np.dtype(np.float32)
    elif inner.kind == "u" and inner.itemsize >= 4:  # The bits are the same, and more runtimes multiply signed ones.
        inner = np.dtype(f"i{inner.itemsize}")
    x, y = x.cast(inner), y.cast(inner)
    if not op.outputs[0].is_complex:
        return multiply(x, y).cast(dtype)
    a, b = (
        Complex.from_slices(term) if tensor.is_complex else Complex.from_real(term)
        for term, tensor in zip((x, y), op.inputs, strict=False)
    )
    return a.times(b, multiply).pairs().cast(dtype)


def _labels(op: Op) -> tuple[str, str, str]:
    """Labels the axes. The result has the batch axes, the left operand's other axes, and then the right one's."""
    (x, y), numbers = op.inputs, op.attributes
    left, right = list(ascii_letters[: x.rank]), list(ascii_letters[x.rank : x.rank + y.rank])
    for kind in ("batching", "contracting"):
        for a, b in zip(numbers[f"lhs_{kind}_dimensions"], numbers[f"rhs_{kind}_dimensions"], strict=True):
            right[b] = left[a]
    batch = [left[axis] for axis in numbers["lhs_batching_dimensions"]]
    result = [*batch, *(c for c in left if c not in right), *(c for c in right if c not in left)]
    return "".join(left), "".join(right), "".join(result)


@built_in("dot_general")
@on_complex("dot_general")
def convert_dot(sts: Scope, op: Op) -> Term:
    return sum_of_products(sts, op, partial(_multiply, *_labels(op)))


def _multiply(left: str, right: str, result: str, x: Term, y: Term) -> Term:
    """Multiplies as `einsum` does with these labels, but squeezes the extra axes of size 1 in a stack of products.

    `einsum` would merge such an axis by a Reshape, whereas the `products` pass can cancel a Squeeze. JAX's attention
    has such an axis for its groups of heads.
    """
    aside = ""
    operands = []
    for labels, other, term in ((left, right, x), (right, left, y)):
        free = [c for c in labels if c not in other]
        units = [c for c in free if term.static_size(labels.index(c)) == 1]
        units = units[len(units) == len(free) :] if any(c in left and c in right for c in result) else []
        operands.append(node("Squeeze", term, [*map(labels.index, units)]) if units else term)
        aside += "".join(units)
    equation = "".join(c for c in f"{left},{right}->{result}" if c not in aside)
    product = einsum(equation, *operands)
    return node("Unsqueeze", product, [*map(result.index, aside)]) if aside else product
