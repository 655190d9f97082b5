"""The facts about a module that decide how `verify` runs it."""

from __future__ import annotations

from yobx.builder.dtypes import is_float
from yobx.frontend.capabilities import Traits
from yobx.stablehlo.graph import Block, Op
from yobx.stablehlo.ops.control_ops import counting_of
from yobx.stablehlo.translation.scope import onnx_dtype


def traits_of(block: Block) -> Traits:
    ops = list(block.all_ops())
    tensors = (*block.inputs, *(y for op in ops for y in op.outputs))
    dtypes = {onnx_dtype(x) for x in tensors if x.dtype is not None}
    return Traits(frozenset(filter(is_float, dtypes)), may_run_forever=any(map(_may_run_forever, ops)))


def _may_run_forever(op: Op) -> bool:
    return op.type == "while" and ((counting := counting_of(op)) is None or not counting.limit.is_size)
