"""Says what TFLite's ops do with their operands, from which `verify` derives its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from yobx.frontend.operand_roles import (
    HALVES,
    Cut,
    Dividend,
    Index,
    Keys,
    Landmarks,
    Need,
    Requirement,
    Role,
    RoleRules,
    compared,
    coordinates,
    thresholds,
)
from yobx.frontend.tape import Value
from yobx.tflite.graph import Op

_Rule: TypeAlias = Callable[[Op, Sequence[Value]], Iterable[Role]]


def roles_of(op: Op, operands: Sequence[Value]) -> list[Role]:
    """A quantised op gets only the roles of indices and sizes, since its levels are not the numbers that it sees."""
    is_quantized = any(tensor.is_quantized for tensor in op.operands)
    return [role for role in _ROLES.apply(op.type, op, operands) if isinstance(role, Index | Cut) or not is_quantized]


def _strided_slice(op: Op, x: Sequence[Value]) -> Iterable[Role]:
    if op.option("ellipsisMask") or op.option("newAxisMask"):
        return []
    return [Cut(size, abs(int(at))) for ends in x[1:3] for size, at in zip(x[0].data.shape, ends.data, strict=False)]


_RULES: dict[str, _Rule] = {
    "GATHER": lambda op, x: [Index(x[1], x[0].data.shape[op.option("axis")])],
    "EMBEDDING_LOOKUP": lambda op, x: [Index(x[0], len(x[1].data))],
    "GATHER_ND": lambda op, x: [coordinates(x[1], x[0].data.shape)],
    "SCATTER_ND": lambda op, x: [coordinates(x[0], x[2].data)],
    "ONE_HOT": lambda op, x: [Index(x[0], x[1].data)],
    "UNSORTED_SEGMENT_*": lambda op, x: [Index(x[1], x[2].data)],
    "REVERSE_SEQUENCE": lambda op, x: [Index(x[1], x[0].data.shape[op.option("seqDim")] + 1)],
    "HASHTABLE_FIND": lambda op, x: [Keys(x[1], x[0].data.keys)],
    "HASHTABLE_LOOKUP": lambda op, x: [Keys(x[0], x[1].data)],
    "LESS* GREATER* MAXIMUM MINIMUM": lambda op, x: compared(x[0], x[1]),
    "EQUAL NOT_EQUAL": lambda op, x: compared(x[0], x[1], is_equality=True),
    "RELU LEAKY_RELU ELU SIGN": lambda op, x: thresholds(x[0], 0),
    "RELU6": lambda op, x: thresholds(x[0], 0, 6),
    "BUCKETIZE": lambda op, x: thresholds(x[0], *op.option("boundaries", ())),
    "ROUND FLOOR CEIL": lambda op, x: [Landmarks(x[0], HALVES)],
    "FLOOR_DIV FLOOR_MOD": lambda op, x: [Dividend(x[0])],
    "STRIDED_SLICE": _strided_slice,
    "SLICE": lambda op, x: map(Cut, x[0].data.shape, x[1].data + np.maximum(x[2].data, 0)),
    "TOPK_V2": lambda op, x: [Cut(x[0].data.shape[-1], x[1].data.item())],
    "TRANSPOSE": lambda op, x: [Requirement(x[1], Need.PERMUTATION)],
    "SEGMENT_SUM": lambda op, x: [Requirement(x[1], Need.SORTED)],
}
_ROLES = RoleRules(_RULES)
