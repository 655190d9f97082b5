"""Says how TFLite's ops react to rounding, and what they do with their operands. `verify` needs both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import TypeAlias

import numpy as np

from yobx.frontend.op_behavior import Behavior, behavior_table
from yobx.frontend.op_catalog import entries_for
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
    compared,
    thresholds,
)
from yobx.frontend.tape import Value
from yobx.tflite.graph import Op

behavior_of = behavior_table(
    {
        Behavior.JUMPS: """
            CEIL FLOOR FLOOR_DIV FLOOR_MOD ROUND SIGN ATAN2 FAKE_QUANT MaxPoolingWithArgmax2D
            TFLite_Detection_PostProcess
        """,
        Behavior.QUANTIZES: "FAKE_QUANT QUANTIZE",
        Behavior.TIES: "ARG_MAX ARG_MIN TOPK_V2",
        Behavior.SUMS: """
            SUM MEAN CUMSUM *SEGMENT_SUM BATCH_MATMUL FULLY_CONNECTED *CONV* AVERAGE_POOL_2D RESIZE_BILINEAR SVDF
            Convolution2DTransposeBias
        """,
        Behavior.CASTS: "CAST",
        Behavior.APPROXIMATES: "LOGISTIC TANH GELU ELU SIN COS *LSTM *RNN",
        Behavior.SATURATES: "LOGISTIC SOFTMAX TANH",
        Behavior.INTERPOLATES: "RESIZE_BILINEAR",
        Behavior.SLIDES: "CONV_2D CONV_3D DEPTHWISE_CONV_2D *_POOL_2D BATCH_TO_SPACE_ND",
        Behavior.MEASURES: "SHAPE RANK ZEROS_LIKE",
    }
)

_Rule: TypeAlias = Callable[[Op, Sequence[Value]], Iterable[Role]]


def roles_of(op: Op, operands: Sequence[Value]) -> list[Role]:
    roles: list[Role] = []
    is_quantized = any(tensor.is_quantized for tensor in op.operands)
    for rule in _rules_for(op.type):
        with suppress(IndexError, ValueError):  # The op may have rejected these operands for their rank.
            roles += (role for role in rule(op, operands) if isinstance(role, Index | Cut) or not is_quantized)
    return roles


def _coordinates(indices: Value, shape: Sequence[int]) -> Role:
    return Index(indices, np.array(shape[: indices.data.shape[-1]]))


def _strided_slice(op: Op, x: Sequence[Value]) -> Iterable[Role]:
    if op.option("ellipsisMask") or op.option("newAxisMask"):
        return []
    return [Cut(size, abs(int(at))) for ends in x[1:3] for size, at in zip(x[0].data.shape, ends.data, strict=False)]


_RULES: dict[str, _Rule] = {
    "GATHER": lambda op, x: [Index(x[1], x[0].data.shape[op.option("axis")])],
    "EMBEDDING_LOOKUP": lambda op, x: [Index(x[0], len(x[1].data))],
    "GATHER_ND": lambda op, x: [_coordinates(x[1], x[0].data.shape)],
    "SCATTER_ND": lambda op, x: [_coordinates(x[0], x[2].data)],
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


@cache
def _rules_for(op_type: str) -> list[_Rule]:
    return entries_for(op_type, _RULES)
