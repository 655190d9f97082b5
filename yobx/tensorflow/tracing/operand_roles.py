"""Says what TensorFlow's ops do with their operands, from which `verify` derives its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from yobx.frontend.operand_roles import (
    HALVES,
    NOT_FINITE,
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

_Operands: TypeAlias = Sequence[Value]
_Rule: TypeAlias = Callable[[tf.Operation, _Operands], Iterable[Role]]


def roles_of(op: tf.Operation, operands: _Operands) -> list[Role]:
    return _ROLES.apply(op.type, op, operands)


def _shape(table: Value) -> tuple[int, ...]:
    """Returns the shape of a tensor, or of the variable whose handle it is."""
    return table.data.shape if table.is_array else tuple(tf.raw_ops.VariableShape(input=table.native).numpy())


def _gather(op: tf.Operation, x: _Operands) -> Iterator[Role]:
    axis = x[2].data.item() if op.type == "GatherV2" else op.get_attr("batch_dims") if "Resource" in op.type else 0
    yield Index(x[1], _shape(x[0])[axis])


def _strided_slice(op: tf.Operation, x: _Operands) -> Iterator[Role]:
    shape, axis = _shape(x[0]), 0
    is_new = [op.get_attr("new_axis_mask") >> entry & 1 for entry in range(len(x[1].data))]
    for entry, ends in enumerate(zip(x[1].data, x[2].data, strict=True)):
        if op.get_attr("ellipsis_mask") >> entry & 1:
            axis = len(shape) - is_new[entry + 1 :].count(0)
        elif not is_new[entry]:
            yield from (Cut(shape[axis], abs(int(at))) for at in ends)
            axis += 1


def _table(op: tf.Operation, x: _Operands) -> Iterator[Role]:
    with suppress(tf.errors.OpError):
        keys, _ = tf.raw_ops.LookupTableExportV2(
            table_handle=x[0].native, Tkeys=op.inputs[1].dtype, Tvalues=op.inputs[2].dtype
        )
        yield Keys(x[1], np.sort(keys.numpy(), None))  # TensorFlow's order changes from process to process.


def _needs(need: Need, position: int = 0) -> _Rule:
    return lambda op, x: [Requirement(x[position], need)]


_RULES: dict[str, _Rule] = {
    "Gather GatherV2 ResourceGather": _gather,
    "GatherNd ResourceGatherNd TensorScatter* ResourceScatterNd*": lambda op, x: [coordinates(x[1], _shape(x[0]))],
    "ScatterNd": lambda op, x: [coordinates(x[0], x[2].data)],
    "ResourceScatter[AUSMD]*": lambda op, x: [Index(x[1], _shape(x[0])[0])],
    "OneHot": lambda op, x: [Index(x[0], x[1].data)],
    "UnsortedSegment*": lambda op, x: [Index(x[1], x[2].data)],
    "SparseSegment*": lambda op, x: [Index(x[1], _shape(x[0])[0]), Requirement(x[2], Need.SORTED)],
    "SparseSoftmaxCrossEntropyWithLogits InTopK*": lambda op, x: [Index(x[1], _shape(x[0])[-1])],
    "ReverseSequence": lambda op, x: [Index(x[1], _shape(x[0])[op.get_attr("seq_dim")] + 1)],
    "CropAndResize": lambda op, x: [Index(x[2], _shape(x[0])[0])],
    "DynamicPartition": lambda op, x: [Index(x[1], op.get_attr("num_partitions"))],
    "LookupTableFindV2": _table,
    "Less LessEqual Greater GreaterEqual Maximum Minimum": lambda op, x: compared(x[0], x[1]),
    "Equal NotEqual": lambda op, x: compared(x[0], x[1], is_equality=True),
    "Relu LeakyRelu Elu Selu Sign": lambda op, x: thresholds(x[0], 0),
    "Relu6": lambda op, x: thresholds(x[0], 0, 6),
    "ClipByValue FakeQuantWithMinMaxVars*": lambda op, x: thresholds(x[0], x[1], x[2]),
    "FakeQuantWithMinMaxArgs": lambda op, x: thresholds(x[0], op.get_attr("min"), op.get_attr("max")),
    "Bucketize": lambda op, x: thresholds(x[0], *op.get_attr("boundaries")),
    "LowerBound UpperBound": lambda op, x: [
        Requirement(x[0], Need.SORTED),
        *thresholds(x[1], *(() if x[0].varies else np.unique(x[0].data))),
    ],
    "IsNan IsInf IsFinite": lambda op, x: [Landmarks(x[0], NOT_FINITE)],
    "Round Rint Floor Ceil": lambda op, x: [Landmarks(x[0], HALVES)],
    "DivNoNan MulNoNan": lambda op, x: [Landmarks(x[1], (0,))],
    "Xlogy Xlog1py Xdivy": lambda op, x: [Landmarks(x[0], (0,)), Landmarks(x[1], (0,))],
    "FloorDiv FloorMod Mod TruncateDiv TruncateMod": lambda op, x: [Dividend(x[0])],
    "StridedSlice": _strided_slice,
    "Slice": lambda op, x: map(Cut, _shape(x[0]), x[1].data + np.maximum(x[2].data, 0)),
    "TopKV2 MatrixBandPart": lambda op, x: [Cut(_shape(x[0])[-1], at.data.item()) for at in x[1:]],
    "Cholesky SelfAdjointEig*": _needs(Need.POSITIVE_DEFINITE),
    "MatrixInverse MatrixSolve MatrixTriangularSolve": _needs(Need.INVERTIBLE),
    "InvertPermutation": _needs(Need.PERMUTATION),
    "Transpose": _needs(Need.PERMUTATION, 1),
    "TensorScatterUpdate ResourceScatterUpdate ResourceScatterNdUpdate": _needs(Need.DISTINCT, 1),
    "Segment*": _needs(Need.SORTED, 1),
    "Mfcc": _needs(Need.SAMPLE_RATE, 1),
    "StringToNumber": _needs(Need.NUMERALS),
}
_ROLES = RoleRules(_RULES)
