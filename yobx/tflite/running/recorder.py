"""Runs a graph op by op onto a `Tape`.

LiteRT runs each stretch of plain ops as one program that returns all their results. This module itself follows the
control flow, and holds the variables and the tables.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.provenance import Origin
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.recorder import Recorder
from yobx.frontend.runs import SourceError
from yobx.frontend.tape import Branch, Grid, Tape, Value
from yobx.tflite.graph import Graph, Model, Op, Tensor
from yobx.tflite.loading.state import resource_key
from yobx.tflite.op_kinds import RANDOM, quantizes_its_input
from yobx.tflite.running.op_behaviors import behavior_of
from yobx.tflite.running.open_results import has_open_order
from yobx.tflite.running.operand_roles import roles_of
from yobx.tflite.running.program import Kernels, Program

_Scope = dict[Tensor, Value]


@dataclass(eq=False)
class _Resource:
    """A variable with its value, or a table with its keys and their values."""

    value: Value | None = None
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0))


class Stretches:
    """The programs for runs of consecutive ops. Each is written once, and serves all recordings of a model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._programs: dict[tuple[Op, ...], Program] = {}

    def of(self, ops: tuple[Op, ...]) -> Program:
        """Returns the program that takes what the ops read from outside, and returns all that they compute."""
        if ops not in self._programs:
            outputs = {tensor for op in ops for tensor in op.outputs}
            read = dict.fromkeys(x for op in ops for x in op.operands if x.constant is None and x not in outputs)
            results = dict.fromkeys(tensor for op in ops for tensor in op.results)
            self._programs[ops] = Program(self.model, Graph(list(read), list(results), list(ops)))
        return self._programs[ops]


def record_run(stretches: Stretches, graph: Graph, feed: Sequence[np.ndarray], choices: Sequence[Kernels]) -> Tape:
    """Records a run of the graph. Each op runs with the first of the `choices` that takes it."""
    tape = Tape(behavior_of)
    tape.inputs = [Value(x, varies=True, grid=_grid_of(tensor)) for x, tensor in zip(feed, graph.inputs, strict=True)]
    tape.outputs = _TFLiteRecorder(tape, stretches, choices).graph(graph, tape.inputs)
    return tape


def _grid_of(tensor: Tensor) -> Grid | None:
    if (found := tensor.quantization) is None or not tensor.is_quantized or not found.is_per_tensor:
        return None
    return Grid(float(found.scale[0]), int(found.zero_point[0]))


def _is_true(condition: np.ndarray) -> bool:
    return bool(condition.all())


class _TFLiteRecorder(Recorder):
    def __init__(self, tape: Tape, stretches: Stretches, choices: Sequence[Kernels]) -> None:
        super().__init__(tape, lambda data: data)
        self._stretches, self._choices, self._graphs = stretches, choices, stretches.model.graphs
        self._resources: dict[Hashable, _Resource] = {}
        self._initialized: set[int] = set()
        self._followed: dict[str, Callable[..., list[Value]]] = {
            "ASSIGN_VARIABLE": self._assign,
            "CALL_ONCE": self._call_once,
            "HASHTABLE": self._handle,
            "HASHTABLE_FIND": self._find,
            "HASHTABLE_IMPORT": self._import,
            "HASHTABLE_SIZE": lambda op, table: [Value(np.array([len(table.data.keys)], np.int64))],
            "IF": self._branch,
            "READ_VARIABLE": self._read,
            "STABLEHLO_COMPOSITE": lambda op, *inputs: self.graph(self._graphs[op.callees[0]], inputs),
            "VAR_HANDLE": self._handle,
            "WHILE": self._loop,
        }

    def graph(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.inputs):
            raise SourceError(f"a subgraph takes {len(graph.inputs)} inputs, and gets {len(inputs)}")
        scope = dict(zip(graph.inputs, inputs, strict=True))
        # A custom op may run only in XNNPACK, which must not decide the kernels of the ops around it.
        for (is_followed, _), ops in groupby(
            graph.ops, lambda op: (op.type in self._followed, op.custom_options is None)
        ):
            if is_followed:
                for op in ops:
                    self._store(scope, op, self._followed[op.type](op, *_values(scope, op.operands)))
            else:
                self._stretch(scope, tuple(ops))
        return _values(scope, graph.outputs)

    def _store(self, scope: _Scope, op: Op, results: Sequence[Value]) -> None:
        for tensor, value in zip(op.results, results, strict=False):
            scope[tensor] = value
            self.tape.store_result(tensor.name, value)

    def _stretch(self, scope: _Scope, ops: tuple[Op, ...]) -> None:
        program, known = self._stretches.of(ops), dict[Tensor, Any]()
        try:
            feed = [value.data for value in _values(scope, program.graph.inputs)]
            known = dict(zip(program.graph.outputs, program.run(feed, self._choices[:1]), strict=True))
        except SourceError:  # Running the ops singly shows which one fails, or lacks these kernels.
            pass
        for op in ops:
            origin, operands = Origin(op.type, op.path), _values(scope, op.operands)
            compute, roles = partial(self._compute, op), partial(roles_of, op, operands)
            with self.running_op(origin, operands, roles):
                arrays = [known[y] for y in op.results] if known else compute([x.data for x in operands])
            results = self.add_op(origin, operands, compute, arrays, op.type in RANDOM, roles)
            for tensor, value in zip(op.results, results, strict=True):
                value.grid = _grid_of(tensor)
            if quantizes_its_input(op):
                self.tape.steps[-1].behavior |= Behavior.JUMPS
            if has_open_order(op, [x.data for x in operands], arrays):
                self.tape.steps[-1].behavior |= Behavior.MET_EQUAL_SCORES
            self._store(scope, op, results)

    def _compute(self, op: Op, data: list[Any]) -> list[Any]:
        """Runs one op on any operands. Other weights than its own need a program of their own."""
        given = dict(zip(op.operands, data, strict=True))
        changed = {x: y for x, y in given.items() if x.constant is not None and y is not x.constant}
        program = self._stretches.of((op,)).with_constants(changed)
        return program.run([given[x] for x in program.graph.inputs], self._choices)

    def _branch(self, op: Op, condition: Value, *arguments: Value) -> list[Value]:
        origin, taken = Origin(op.type, op.path), 0 if _is_true(condition.data) else 1
        self.tape.branches.append(Branch(origin, condition, taken, 2))
        results = self.graph(self._graphs[op.callees[taken]], arguments)
        return [self._control_flow_result(origin, value, [condition]) for value in results]

    def _loop(self, op: Op, *initial: Value) -> list[Value]:
        condition, body = (partial(self.graph, self._graphs[index]) for index in op.callees)
        results, tests = self.run_while(condition, body, initial, _is_true)
        return [self._control_flow_result(Origin(op.type, op.path), value, tests) for value in results]

    def _control_flow_result(self, origin: Origin, value: Value, conditions: list[Value]) -> Value:
        result = self.tape.add_control_flow_result(origin, value, conditions)
        result.grid = value.grid
        return result

    def _call_once(self, op: Op) -> list[Value]:
        (index,) = op.callees
        if index not in self._initialized:
            self._initialized.add(index)
            self.graph(self._graphs[index], [])
        return []

    def _handle(self, op: Op) -> list[Value]:
        return [Value(self._resources.setdefault(resource_key(op), _Resource()))]

    def _assign(self, op: Op, handle: Value, value: Value) -> list[Value]:
        handle.data.value = value
        return []

    def _read(self, op: Op, handle: Value) -> list[Value]:
        if handle.data.value is None:
            raise SourceError(f"{op.path!r} reads a variable that has no value")
        return [handle.data.value]

    def _import(self, op: Op, table: Value, keys: Value, values: Value) -> list[Value]:
        if table.data.value is None:
            table.data.keys, table.data.value = keys.data.reshape(-1), values
        return []

    def _find(self, op: Op, *operands: Value) -> list[Value]:
        def find(data: list[Any]) -> list[np.ndarray]:
            table, queries, default = data
            values = () if table.value is None else table.value.data.flat
            entries = dict(reversed(list(zip(table.keys.tolist(), values, strict=False))))
            keys = (key.encode() if isinstance(key, str) else key for key in queries.reshape(-1).tolist())
            return [np.array([entries.get(key, default.flat[0]) for key in keys], default.dtype).reshape(queries.shape)]

        return self.tape.run(Origin(op.type, op.path), list(operands), find, partial(roles_of, op, operands)).outputs


def _values(scope: _Scope, tensors: Sequence[Tensor]) -> list[Value]:
    for tensor in tensors:
        if tensor not in scope:
            if tensor.constant is None:
                raise ConversionError(f"a subgraph keeps state in the tensor {tensor.name!r}")
            scope[tensor] = Value(tensor.constant)
    return [scope[tensor] for tensor in tensors]
