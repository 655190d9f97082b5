"""Runs a block op by op onto a `Tape`. It follows loops and branches itself, and keeps sizes off the tape."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, MutableMapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from yobx.builder.dtypes import as_pairs, from_pairs
from yobx.frontend.recorder import Recorder
from yobx.frontend.runs import SourceError
from yobx.frontend.tape import Branch, Tape, Value
from yobx.stablehlo.graph import Block, Op, Tensor
from yobx.stablehlo.ops.size_ops import forbids_empty_axis
from yobx.stablehlo.running.op_behaviors import behavior_of_op
from yobx.stablehlo.running.operand_roles import roles_of
from yobx.stablehlo.running.single_ops import OpRunner

_Values = MutableMapping[Tensor, Value]


class BlockRecorder(Recorder):
    """Records blocks onto a tape, which may be that of a TensorFlow function. It stores complex values as pairs."""

    def __init__(self, tape: Tape, runner: OpRunner, key: Hashable = None) -> None:
        super().__init__(tape, as_pairs)
        self._runner, self._key = runner, key
        self._constants: _Values = {}

    def block(self, block: Block, inputs: Sequence[Value], outer: _Values | None = None) -> list[Value]:
        values = ChainMap(dict(zip(block.inputs, inputs, strict=True)), outer or {})
        for op in block.ops:
            for tensor, value in zip(op.outputs, self._results_of(op, values), strict=True):
                values[tensor] = value
                if not tensor.is_size:
                    self.tape.store_result((self._key, tensor.name), value)
        return self._read(block.outputs, values)

    def _read(self, tensors: Sequence[Tensor], values: _Values) -> list[Value]:
        for x in tensors:
            if x.constant is not None and x not in self._constants:
                self._constants[x] = Value(as_pairs(x.constant))
        return [values[x] if x.constant is None else self._constants[x] for x in tensors]

    def _results_of(self, op: Op, values: _Values) -> list[Value]:
        if op.type in ("while", "case", "if"):
            follow = self._loop if op.type == "while" else self._branch
            results, conditions = follow(op, self._read(op.inputs, values), values)
            return [self.tape.add_control_flow_result(op.origin, y, conditions) for y in results]
        operands = self._read(op.tensors_read, values)
        if op.type == "shape_assertion":
            if not operands[0].data and not forbids_empty_axis(op):
                raise SourceError(op.attributes["error_message"])
            return []
        compute, roles = partial(self._compute, op), partial(roles_of, op, operands)
        with self.running_op(op.origin, operands, roles):
            arrays = compute([x.data for x in operands])
        if all(y.is_size for y in op.outputs):
            return [Value(y) for y in arrays]
        step = self.tape.add(op.origin, operands, compute, arrays, roles=roles)
        step.behavior = behavior_of_op(op)
        return step.outputs

    def _compute(self, op: Op, data: list[Any]) -> list[np.ndarray]:
        pairs = zip(data, op.tensors_read, strict=True)
        arrays = [from_pairs(x) if tensor.is_complex else x for x, tensor in pairs]
        return [as_pairs(y) for y in self._runner.run(op, arrays)]

    def _loop(self, op: Op, initial: list[Value], values: _Values) -> tuple[Sequence[Value], list[Value]]:
        condition, body = (partial(self.block, block, outer=values) for block in op.bodies)
        return self.run_while(condition, body, initial)

    def _branch(self, op: Op, selector: list[Value], values: _Values) -> tuple[Sequence[Value], list[Value]]:
        index, count = int(selector[0].data), len(op.bodies)
        taken = 1 - index if op.type == "if" else index if 0 <= index < count else count - 1
        self.tape.branches.append(Branch(op.origin, selector[0], taken, count))
        return self.block(op.bodies[taken], [], values), selector
