"""General dot products."""

from __future__ import annotations

from string import ascii_letters

from yobx.lowering.einsum import einsum
from yobx.lowering.terms import Term
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import formula
from yobx.stablehlo.translation.scope import onnx_dtype


def _equation(op: Op) -> str:
    """The result has the batch axes, then the other axes of the left operand, and then those of the right one."""
    (x, y), numbers = op.inputs, op.attributes
    left, right = list(ascii_letters[: x.rank]), list(ascii_letters[x.rank : x.rank + y.rank])
    for kind in ("batching", "contracting"):
        for a, b in zip(numbers[f"lhs_{kind}_dimensions"], numbers[f"rhs_{kind}_dimensions"], strict=True):
            right[b] = left[a]
    batch = [left[axis] for axis in numbers["lhs_batching_dimensions"]]
    result = [*batch, *(c for c in left if c not in right), *(c for c in right if c not in left)]
    return f"{''.join(left)},{''.join(right)}->{''.join(result)}"


@formula("dot_general")
def convert_dot(op: Op, x: Term, y: Term) -> Term:
    dtype = onnx_dtype(op.outputs[0])
    return einsum(_equation(op), x.cast(dtype), y.cast(dtype))
