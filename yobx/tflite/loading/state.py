"""Makes a graph's state explicit, so that both LiteRT and the ONNX file take it as inputs and return it as outputs.

TFLite has two kinds of state. A fused recurrent op overwrites *variable tensors* among its inputs, which start at zero.
A *resource variable* has a handle, and the subgraph of a CALL_ONCE gives it its first value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from yobx._errors import ConversionError
from yobx.frontend.resource_limits import check_growth
from yobx.tflite.graph import Graph, Model, Op, Tensor
from yobx.tflite.loading.buffers import dense_bytes

#: For each op that passes its inputs on to subgraphs, the position of the first that it passes on.
_FIRST_ARGUMENT = {"IF": 1, "STABLEHLO_CASE": 1}


@dataclass(frozen=True)
class Variable:
    name: str
    #: The graph's input for its value.
    tensor: Tensor
    initial: np.ndarray


@dataclass(frozen=True)
class _Access:
    """A READ_VARIABLE or an ASSIGN_VARIABLE, with the VAR_HANDLE that made its handle."""

    op: Op
    handle: Op
    #: The op of the outermost graph that makes the access, itself or in a subgraph.
    outermost: Op

    @property
    def key(self) -> Hashable:
        return resource_key(self.handle)

    @property
    def assigns(self) -> bool:
        return self.op.type == "ASSIGN_VARIABLE"

    @property
    def value(self) -> Tensor:
        return self.op.inputs[1] if self.assigns else self.op.outputs[0]


def resource_key(handle: Op) -> Hashable:
    """Identifies the variable of a VAR_HANDLE, or the table of a HASHTABLE, across all subgraphs."""
    return handle.type, handle.option("container", b""), handle.option("sharedName", b""), handle.option("tableId")


def with_explicit_state(
    model: Model, graph: Graph, run: Callable[[Graph], list[np.ndarray]]
) -> tuple[Graph, list[Variable]]:
    """Returns a graph with one more input and output for each variable. `run` runs a graph that has no inputs."""
    calls = {op.callees[0]: op for op in model.all_ops(graph.ops) if op.type == "CALL_ONCE"}
    setup = list(calls.values())
    initialized = {x.key: x for index in calls for x in _accesses(model, model.graphs[index], {}) if x.assigns}
    accesses = list(_accesses(model, graph, {}))
    # What another signature assigns is state too, so that the caller can pass it from one ONNX file to the other.
    others = (model.graphs[signature.graph_index] for signature in model.signatures.values())
    assigned = {x.key for each in (graph, *others) for x in _accesses(model, each, {}) if x.assigns}
    changing = {x.key: x for x in accesses if x.key in assigned or x.key not in initialized}
    recurrent = [x for x in graph.tensors if x.is_variable and x not in graph.inputs]
    check_growth(sum(map(dense_bytes, [*recurrent, *(x.value for x in changing.values())])), "the model's state")
    in_tensors = [*map(_recurrent_state, recurrent)]
    variables, before, after, results = list(in_tensors), list[Op](), list[Op](), [x.tensor for x in in_tensors]
    for key, access in changing.items():
        name = access.handle.option("sharedName", b"").decode(errors="replace") or access.handle.path
        handle, value, result = _tensors_for(access.value, f"state {len(variables)}")
        make, read = replace(access.handle, outputs=[handle]), Op("READ_VARIABLE", [handle], [result])
        initial = initialized[key].value.constant if key in initialized else _zeros(value)
        if initial is None:
            (initial,) = run(Graph([], [result], [*setup, make, read]))
        variables.append(Variable(name, _fitting(value, initial, [x.value for x in accesses if x.key == key]), initial))
        before += make, Op("ASSIGN_VARIABLE", [handle, value], [])
        after.append(read)
        results.append(result)
    if not variables and graph.ops[: len(setup)] == setup:
        return graph, []
    ops = [*setup, *before, *(op for op in graph.ops if op.type != "CALL_ONCE"), *after]
    return Graph([*graph.inputs, *(x.tensor for x in variables)], [*graph.outputs, *results], ops), variables


def writers_for(model: Model, graph: Graph) -> Callable[[Op], list[Op]]:
    """Makes a function that lists the graph's ops that assign a variable that a given op reads, each only once."""
    read, writers = defaultdict[Op, list[Hashable]](list), defaultdict[Hashable, list[Op]](list)
    for access in _accesses(model, graph, {}):
        if access.assigns:
            writers[access.key].append(access.outermost)
        else:
            read[access.outermost].append(access.key)
    return lambda op: [writer for key in read[op] for writer in writers.pop(key, [])]


def _accesses(model: Model, graph: Graph, given: Mapping[Tensor, Op]) -> Iterator[_Access]:
    """Yields the accesses of a graph and its subgraphs. `given` has the VAR_HANDLE of each input that is a handle."""
    handles = dict(given)
    for op in graph.ops:
        if op.type == "VAR_HANDLE":
            handles |= dict.fromkeys(op.outputs, op)
        elif op.type in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            counts = (1, 1) if op.type == "READ_VARIABLE" else (2, 0)
            if (len(op.operands), len(op.outputs)) != counts or op.inputs[0] not in handles or None in op.inputs:
                raise ConversionError(f"cannot tell before the model runs which variable {op.path!r} uses")
            yield _Access(op, handles[op.inputs[0]], op)
        elif op.type != "CALL_ONCE":
            arguments = op.inputs[_FIRST_ARGUMENT.get(op.type, 0) :]
            for callee in (model.graphs[index] for index in op.callees):
                passed = {x: handles[y] for x, y in zip(callee.inputs, arguments, strict=False) if y in handles}
                yield from (replace(x, outermost=op) for x in _accesses(model, callee, passed))
            if op.type == "WHILE":
                handles |= {y: handles[x] for x, y in zip(op.inputs, op.outputs, strict=False) if x in handles}


def _recurrent_state(tensor: Tensor) -> Variable:
    return Variable(tensor.name.partition(";")[0], tensor, _zeros(tensor))


def _zeros(tensor: Tensor) -> np.ndarray:
    """Returns a variable's first value. LiteRT starts an int8 tensor at its zero point, and any other at 0."""
    level = tensor.zero_point if tensor.type == "INT8" else 0
    return np.full(tensor.array_shape, "" if tensor.type == "STRING" else level, tensor.dtype)


def _tensors_for(like: Tensor, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Returns new tensors for a variable's handle, for the value that it starts with, and for its last value."""
    value, result = (replace(like, name=f"{name} {role}", constant=None) for role in ("in", "out"))
    return Tensor(f"{name} handle", "RESOURCE"), value, result


def _fitting(tensor: Tensor, initial: np.ndarray, values: list[Tensor]) -> Tensor:
    """Gives the tensor a shape that fits the variable's first value and all values that it is declared to take."""
    tensor.shape = initial.shape[: initial.ndim - tensor.is_complex]
    shapes = [x.declared_shape for x in values if len(x.shape) == len(tensor.shape)]
    tensor.dynamic_axes = frozenset(i for i, size in enumerate(tensor.shape) if any(x[i] != size for x in shapes))
    return tensor
