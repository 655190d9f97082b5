"""Runs an exported graph node by node, and keeps every value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from yobx._errors import ConversionError
from yobx.builder.provenance import Origin
from yobx.parity.tape import Tape, Value
from yobx.torch.graphs import draws, needed_by
from yobx.torch.places import inner_prefix, origin_of, result_key
from yobx.torch.tensors import as_array, as_tensor, snapshot


def record(module: GraphModule, inputs: Sequence[Any], varies: Sequence[bool], wanted: Sequence[Any]) -> Tape:
    tape = Tape()
    values = [Value(_data(x), varies=is_fed, held=x) for x, is_fed in zip(inputs, varies, strict=True)]
    tape.inputs = [value for value in values if value.varies]
    tape.outputs = _Recorder(tape, "").graph(module, values, wanted)
    return tape


class _Recorder:
    def __init__(self, tape: Tape, prefix: str) -> None:
        self._tape, self._prefix = tape, prefix
        #: Those of the branch or the loop whose bodies it runs.
        self._conditions: list[Value] = []

    def graph(self, module: GraphModule, inputs: Sequence[Any], wanted: Any = None) -> list[Value]:
        wanted = tree_leaves(module.graph.output_node().args[0] if wanted is None else wanted)
        values: dict[Node, Any] = dict(
            zip(module.graph.find_nodes(op="placeholder"), map(_as_value, inputs), strict=True)
        )
        for node in filter(needed_by(wanted).__contains__, module.graph.nodes):
            if node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                values[node] = held if isinstance(held, GraphModule) else _as_value(held)
            elif node.op == "call_function":
                origin = origin_of(node, self._prefix)
                values[node] = self._call(node, origin, *map_arg((node.args, node.kwargs), values.__getitem__))
                if isinstance(values[node], Value):
                    self._tape.mark(result_key(node, origin.path), values[node])
        return [values[y] if isinstance(y, Node) else _as_value(y) for y in wanted]

    def _call(self, node: Node, origin: Origin, arguments: Any, options: Any) -> Any:
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        if (follow := _BODIES.get(origin.op_type.removeprefix("higher_order."))) is not None:
            results = follow(inner := _Recorder(self._tape, inner_prefix(node, self._prefix)), *arguments)
            return [self._tape.hand_on(origin, _as_value(y), inner._conditions) for y in results]
        assert callable(node.target)
        return self._step(origin, node.target, (arguments, options), draws(node))

    def _step(self, origin: Origin, function: Callable[..., Any], call: Any, may_draw: bool = False) -> Any:
        arguments, options = tree_map_only(Value, lambda value: value.held, call)
        before = torch.get_rng_state() if may_draw else None  # Dropout and attention draw only in training.
        results = function(*arguments, **options)
        has_drawn = before is not None and not torch.equal(before, torch.get_rng_state())
        inputs, leaves = [x for x in tree_leaves(call) if isinstance(x, Value)], tree_leaves(results)
        step = self._tape.add(origin, inputs, partial(_again, function, call), map(_data, leaves), has_drawn)
        for value, leaf in zip(step.outputs, leaves, strict=True):
            value.held = leaf
        return step.outputs if isinstance(results, list | tuple) else step.outputs[0]

    def cond(self, condition: Any, then: GraphModule, otherwise: GraphModule, operands: Any) -> list[Value]:
        self._conditions.append(_as_value(condition))
        return self.graph(then if self._conditions[0].data else otherwise, operands)

    def while_loop(self, condition: GraphModule, body: GraphModule, carried: Any, others: Any) -> list[Value]:
        """The condition that follows an iteration counts as part of it, as in ONNX's Loop."""
        self._conditions += self.graph(condition, [*carried, *others])
        while self._conditions[-1].data:
            with self._tape.iteration(len(self._conditions) - 1):
                carried = self.graph(body, [*carried, *others])
                self._conditions += self.graph(condition, [*carried, *others])
        return carried

    def scan(self, body: GraphModule, carried: Any, sequences: Any, others: Any) -> list[Value]:
        origin, rows = Origin("higher_order.scan", self._prefix.rstrip("/")), []
        for number in range(len(sequences[0].data)):
            with self._tape.iteration(number):
                slices = [self._step(origin, operator.getitem, ((x, number), {})) for x in sequences]
                results = self.graph(body, [*carried, *slices, *others])
                carried = results[: len(carried)]
                rows.append(results[len(carried) :])
        return [*carried, *(self._step(origin, torch.stack, ([list(ys)], {})) for ys in zip(*rows, strict=True))]

    def with_autocast(self, *arguments: Any) -> list[Value]:
        with torch.autocast(*arguments[:4]):
            return self.graph(arguments[4], arguments[5:])


_BODIES: dict[str, Callable[..., list[Value]]] = {
    "cond": _Recorder.cond,
    "while_loop": _Recorder.while_loop,
    "scan": _Recorder.scan,
    "map_impl": lambda recorder, body, sequences, others: recorder.scan(body, [], sequences, others),
    "wrap_with_set_grad_enabled": lambda recorder, mode, body, *operands: recorder.graph(body, operands),
    "wrap_with_autocast": _Recorder.with_autocast,
}


def _again(function: Callable[..., Any], call: Any, data: list[Any]) -> list[Any]:
    given = iter(data)

    def fresh(leaf: Any) -> Any:
        if not isinstance(leaf, Value):
            return leaf
        array = next(given)
        return as_tensor(array, leaf.held) if torch.is_tensor(leaf.held) and leaf.is_array else leaf.held

    arguments, options = tree_map(fresh, call)
    return [*map(_data, tree_leaves(function(*arguments, **options)))]


def _as_value(item: Any) -> Value:
    return item if isinstance(item, Value) else Value(_data(item), held=item)


def _data(item: Any) -> Any:
    try:
        if torch.is_tensor(item):
            return snapshot(item)
    except ConversionError:  # Its dtype or layout is none of NumPy's.
        return item
    return as_array(item) if isinstance(item, int | float | np.number) else item
