"""Says how StableHLO's ops react to rounding and what they leave undefined. See `Behavior`."""

from __future__ import annotations

from yobx.frontend.op_behavior import Behavior, behavior_table
from yobx.stablehlo.graph import Op

behavior_of = behavior_table(
    {
        Behavior.JUMPS: "ceil floor round_* remainder sign atan2 reduce_precision select_and_scatter",
        Behavior.TIES: "sort *top_k mhlo.topk ApproxTopK",
        Behavior.SUMS: "dot_general convolution dynamic_conv fft",
        Behavior.SLIDES: "convolution dynamic_conv",
        Behavior.APPROXIMATES: "logistic tanh sine cosine *erf",
        Behavior.SATURATES: "logistic tanh",
        Behavior.FREE_SIGNS: "lapack_?syevd* lapack_?ges?d*",
        Behavior.FACTORISES: "cholesky triangular_solve lapack_*",
        Behavior.UNDEFINED: "AllocateBuffer",
    }
)


def behavior_of_op(op: Op) -> Behavior:
    """Refines `behavior_of` with the op's body and attributes, which tell an argmax from a sum."""
    inner = {each.type for body in op.bodies for each in body.ops}
    if op.type == "reduce" and len(op.outputs) > 1 and "compare" in inner:
        return Behavior.TIES
    if op.type in ("sort", "ApproxTopK", "dynamic_approx_top_k") and not op.attributes.get("is_stable"):
        return Behavior.TIES | Behavior.ANY_ORDER
    return behavior_of(op.type) | (Behavior.SUMS if "add" in inner else Behavior.SMOOTH)
