"""Says how StableHLO's ops react to rounding, and what they do with their operands. `verify` needs both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from yobx.frontend.op_behavior import Behavior, behavior_table
from yobx.frontend.op_catalog import entries_for
from yobx.frontend.operand_roles import HALVES, Cut, Dividend, Index, Landmarks, Need, Requirement, Role, compared
from yobx.frontend.tape import Value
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
    """What a reduction does depends on its body."""
    inner = {each.type for body in op.bodies for each in body.ops}
    if op.type == "reduce" and len(op.outputs) > 1 and "compare" in inner:
        return Behavior.TIES
    if op.type in ("sort", "ApproxTopK", "dynamic_approx_top_k") and not op.attributes.get("is_stable"):
        return Behavior.TIES | Behavior.ANY_ORDER
    return behavior_of(op.type) | (Behavior.SUMS if "add" in inner else Behavior.SMOOTH)


def roles_of(op: Op, operands: Sequence[Value]) -> list[Role]:
    roles: list[Role] = []
    for rule in _rules_for(op.type):
        with suppress(IndexError, ValueError):  # The op may have rejected these operands.
            roles += rule(op, operands)
    return roles


def _indices(op: Op, x: Value, indices: Value, axes: Sequence[int]) -> list[Role]:
    is_last = op.attributes["index_vector_dim"] >= indices.data.ndim - 1
    sizes = np.array([x.data.shape[axis] for axis in axes])
    return [Index(indices, sizes[0] if len(sizes) == 1 else sizes)] if is_last else []


def _scatter(op: Op, x: Sequence[Value]) -> list[Role]:
    return _indices(op, x[0], x[len(op.outputs)], op.attributes["scattered_dims_to_operand_dims"])


_Rule = Callable[[Op, Sequence[Value]], Iterable[Role]]
_RULES: dict[str, _Rule] = {
    "gather dynamic_gather": lambda op, x: _indices(op, x[0], x[1], op.attributes["start_index_map"]),
    "scatter": _scatter,
    "dynamic_slice": lambda op, x: map(Index, x[1:], x[0].data.shape),
    "dynamic_update_slice": lambda op, x: map(Index, x[2:], x[0].data.shape),
    "compare": lambda op, x: compared(x[0], x[1], op.attributes["comparison_direction"] in ("EQ", "NE")),
    "maximum minimum": lambda op, x: compared(x[0], x[1]),
    "clamp": lambda op, x: [*compared(x[1], x[0]), *compared(x[1], x[2])],
    "round_* floor ceil": lambda op, x: [Landmarks(x[0], HALVES)],
    "jnp.floor_divide jnp.remainder remainder": lambda op, x: [Dividend(x[0])],
    "real_dynamic_slice": lambda op, x: map(Cut, x[0].data.shape, x[2].data.tolist()),
    "cholesky lapack_?potrf*": lambda op, x: [Requirement(x[0], Need.POSITIVE_DEFINITE)],
    "triangular_solve lapack_?trsm* lapack_?getrf*": lambda op, x: [Requirement(x[0], Need.INVERTIBLE)],
}


@cache
def _rules_for(op_type: str) -> list[_Rule]:
    return entries_for(op_type, _RULES)
