"""Says what StableHLO's ops do with their operands, from which `verify` derives its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from yobx.frontend.operand_roles import (
    HALVES,
    Cut,
    Dividend,
    Index,
    Landmarks,
    Need,
    Requirement,
    Role,
    RoleRules,
    compared,
)
from yobx.frontend.tape import Value
from yobx.stablehlo.graph import Op

_Rule = Callable[[Op, Sequence[Value]], Iterable[Role]]


def roles_of(op: Op, operands: Sequence[Value]) -> list[Role]:
    return _ROLES.apply(op.type, op, operands)


def _indices(op: Op, x: Value, indices: Value, axes: Sequence[int]) -> list[Role]:
    is_last = op.attributes["index_vector_dim"] >= indices.data.ndim - 1
    sizes = np.array([x.data.shape[axis] for axis in axes])
    return [Index(indices, sizes[0] if len(sizes) == 1 else sizes)] if is_last else []


def _scatter(op: Op, x: Sequence[Value]) -> list[Role]:
    return _indices(op, x[0], x[len(op.outputs)], op.attributes["scattered_dims_to_operand_dims"])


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
_ROLES = RoleRules(_RULES)
