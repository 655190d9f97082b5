"""Runs a converter that needs the ranks of its operands once for each rank that TensorFlow accepts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError, UnknownRank
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.ranks import RANKS, for_each_rank
from yobx.tensorflow.analysis.nested_functions import ASSIGNMENT
from yobx.tensorflow.analysis.planner import CHECKS, PlannedOp
from yobx.tensorflow.analysis.shape_probe import accepts_operands
from yobx.tensorflow.translation.scope import FunctionScope

#: With more operands of unknown rank, the branches would be too many.
_MAX_OPERANDS = 2


def convert_at_any_rank(
    g: Builder, sts: FunctionScope, step: PlannedOp, convert: Callable[[Builder], list[Any]], depth: int = 0
) -> list[Any]:
    """Returns `convert(g)`. If that needs a rank that is unknown, the file chooses among the ranks when it runs."""
    try:
        return convert(g)
    except UnknownRank as error:
        unknown = [x for x in step.inputs if isinstance(sts[x.name], str) and g.get_rank(sts[x.name]) is None]
        refusal = ConversionError(f"{error}: state it with tf.ensure_shape, or cut the graph there")
        if not unknown or depth == _MAX_OPERANDS or not _can_run_in_branch(step):
            raise refusal from error
        tensor = next((x for x in unknown if sts[x.name] == error.value), unknown[0])
        needed = [index for index, y in enumerate(step.op.outputs) if y.name in sts.plan.needed]
        lower = partial(_with_operand, sts, step, convert, depth, tensor, needed)
        try:
            results = for_each_rank(g, sts[tensor.name], _accepted_ranks(g, sts, step, tensor), lower)
        except ConversionError:
            raise refusal from error
    return [dict(zip(needed, results, strict=True)).get(index) for index in range(len(step.op.outputs))]


def _can_run_in_branch(step: PlannedOp) -> bool:
    """Whether the op has plain results, and no effect beside them."""
    op = step.op
    has_effect = op.type in CHECKS or ASSIGNMENT.fullmatch(op.type)
    return not (step.bodies or has_effect or any(y.dtype in (tf.variant, tf.resource) for y in op.outputs))


def _with_operand(
    sts: FunctionScope,
    step: PlannedOp,
    convert: Callable[[Builder], list[Any]],
    depth: int,
    tensor: tf.Tensor,
    needed: list[int],
    g: Builder,
    value: str,
) -> list[str]:
    """Converts the op with `value` in place of `tensor`, and returns the results that are needed."""
    original, sts[tensor.name] = sts[tensor.name], value
    try:
        results = convert_at_any_rank(g, sts, step, convert, depth + 1)
    except (ArithmeticError, IndexError, ValueError) as error:  # A kernel may need more than its shape function.
        raise ConversionError(str(error)) from error
    finally:
        sts[tensor.name] = original
    return [results[index] for index in needed]


def _accepted_ranks(g: Builder, sts: FunctionScope, step: PlannedOp, tensor: tf.Tensor) -> list[int]:
    """Returns the ranks of the tensor's ONNX value that the op accepts, given those of its other operands."""
    others = (x for x in step.op.inputs if x.shape.rank is None and isinstance(sts.get(x.name), str))
    ranks = {x.name: rank - x.dtype.is_complex for x in others if (rank := g.get_rank(sts[x.name])) is not None}
    return [rank + tensor.dtype.is_complex for rank in RANKS if accepts_operands(step.op, ranks | {tensor.name: rank})]
