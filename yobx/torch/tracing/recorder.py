"""Runs an exported graph node by node, and records every value on a `Tape`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node, map_arg

from yobx._errors import ConversionError
from yobx.builder.provenance import Origin
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.recorder import Recorder
from yobx.frontend.tape import Branch, Compute, Tape, Value
from yobx.torch.analysis.graphs import dependencies_of, may_draw_random
from yobx.torch.analysis.op_paths import inner_prefix, origin_of, result_key
from yobx.torch.analysis.tensors import as_array, as_tensor, snapshot
from yobx.torch.internals.pytree import tree_leaves, tree_map, tree_map_only
from yobx.torch.tracing.fixed_draws import fixing
from yobx.torch.tracing.op_behaviors import behavior_of
from yobx.torch.tracing.operand_roles import roles_of


def record(
    module: GraphModule, inputs: Sequence[Any], fed: Sequence[int], wanted: Sequence[Any], draws: FixedDraws | None
) -> Tape:
    """Records the nodes that `wanted` depends on. `fed` has the positions of the model's inputs, then of its state."""
    tape = Tape(behavior_of)
    values = [Value(_data(x), varies=position in fed, native=x) for position, x in enumerate(inputs)]
    tape.inputs = [values[position] for position in fed]
    with fixing(draws):
        tape.outputs = _GraphRecorder(tape, "", draws).graph(module, values, wanted)
    return tape


class _GraphRecorder(Recorder):
    """Records the main graph, or the bodies of one higher-order op. `prefix` starts the paths of their nodes."""

    def __init__(self, tape: Tape, prefix: str, draws: FixedDraws | None) -> None:
        super().__init__(tape, _data)
        self._prefix, self._draws = prefix, draws
        #: The values of the condition of the branch or loop whose bodies this recorder runs.
        self._conditions: list[Value] = []

    def graph(self, module: GraphModule, inputs: Sequence[Any], wanted: Any = None) -> list[Value]:
        """Runs a graph, and returns the values of `wanted`, which defaults to the graph's outputs."""
        wanted = tree_leaves(module.graph.output_node().args[0] if wanted is None else wanted)
        values: dict[Node, Any] = dict(
            zip(module.graph.find_nodes(op="placeholder"), map(_as_value, inputs), strict=True)
        )
        needed = dependencies_of(wanted)
        for node in module.graph.nodes:
            if node not in needed:
                continue
            if node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                values[node] = held if isinstance(held, GraphModule) else _as_value(held)
            elif node.op == "call_function":
                origin = origin_of(node, self._prefix)
                values[node] = self._call(node, origin, *map_arg((node.args, node.kwargs), values.__getitem__))
                if isinstance(values[node], Value):
                    self.tape.store_result(result_key(node, origin.path), values[node])
        return [values[y] if isinstance(y, Node) else _as_value(y) for y in wanted]

    def _call(self, node: Node, origin: Origin, arguments: Any, options: Any) -> Any:
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        if (run_bodies := _HIGHER_ORDER_OPS.get(origin.op_type.removeprefix("higher_order."))) is not None:
            inner = _GraphRecorder(self.tape, inner_prefix(node, self._prefix), self._draws)
            results = run_bodies(inner, *arguments)
            return [self.tape.add_control_flow_result(origin, _as_value(y), inner._conditions) for y in results]
        assert callable(node.target)
        return self._run_op(origin, node.target, (arguments, options), may_draw_random(node))

    def _run_op(self, origin: Origin, function: Callable[..., Any], call: Any, may_draw: bool = False) -> Any:
        """Calls and records one op. `call` is its `(args, kwargs)`, with a `Value` in place of each tensor."""
        arguments, options = tree_map_only(Value, lambda value: value.native, call)
        before = torch.get_rng_state() if may_draw else None  # Dropout and attention draw only in training.
        inputs = [x for x in tree_leaves(call) if isinstance(x, Value)]
        roles = partial(roles_of, origin.op_type, function, *call)
        with self.running_op(origin, inputs, roles):
            results = function(*arguments, **options)
        has_drawn = before is not None and not torch.equal(before, torch.get_rng_state())
        compute: Compute = partial(_rerun, function, call)
        if may_draw and not has_drawn and self._draws is not None:
            compute = partial(_with_fixed_draws, self._draws, compute)
        values = self.add_op(origin, inputs, compute, tree_leaves(results), has_drawn, roles)
        return values if isinstance(results, list | tuple) else values[0]

    def cond(self, condition: Any, then: GraphModule, otherwise: GraphModule, operands: Any) -> list[Value]:
        self._conditions.append(_as_value(condition))
        taken = 0 if self._conditions[0].data else 1
        origin = Origin("higher_order.cond", self._prefix.rstrip("/"))
        self.tape.branches.append(Branch(origin, self._conditions[0], taken, 2))
        return self.graph((then, otherwise)[taken], operands)

    def while_loop(self, condition: GraphModule, body: GraphModule, carried: Any, others: Any) -> list[Value]:
        def run(graph: GraphModule, values: Sequence[Value]) -> list[Value]:
            return self.graph(graph, [*values, *others])

        results, self._conditions = self.run_while(partial(run, condition), partial(run, body), carried)
        return list(results)

    def scan(self, body: GraphModule, carried: Any, sequences: Any, others: Any) -> list[Value]:
        origin = Origin("higher_order.scan", self._prefix.rstrip("/"))
        rows = []
        for number in range(len(sequences[0].data)):
            with self.tape.iteration(number):
                slices = [self._run_op(origin, operator.getitem, ((x, number), {})) for x in sequences]
                results = self.graph(body, [*carried, *slices, *others])
                carried = results[: len(carried)]
                rows.append(results[len(carried) :])
        return [*carried, *(self._run_op(origin, torch.stack, ([list(ys)], {})) for ys in zip(*rows, strict=True))]

    def map_impl(self, body: GraphModule, sequences: Any, others: Any) -> list[Value]:
        return self.scan(body, [], sequences, others)

    def with_grad_mode(self, is_enabled: bool, body: GraphModule, *operands: Any) -> list[Value]:
        return self.graph(body, operands)

    def with_autocast(
        self, device_type: str, dtype: Any, enabled: bool, cache_enabled: Any, body: GraphModule, *operands: Any
    ) -> list[Value]:
        with torch.autocast(device_type, dtype, enabled, cache_enabled):
            return self.graph(body, operands)


_HIGHER_ORDER_OPS: dict[str, Callable[..., list[Value]]] = {
    "cond": _GraphRecorder.cond,
    "while_loop": _GraphRecorder.while_loop,
    "scan": _GraphRecorder.scan,
    "map_impl": _GraphRecorder.map_impl,
    "wrap_with_set_grad_enabled": _GraphRecorder.with_grad_mode,
    "wrap_with_autocast": _GraphRecorder.with_autocast,
}


def _rerun(function: Callable[..., Any], call: Any, data: list[Any]) -> list[Any]:
    """Repeats a recorded call on other data. `data` has an item for each `Value` in `call`."""
    given = iter(data)

    def with_new_data(leaf: Any) -> Any:
        if not isinstance(leaf, Value):
            return leaf
        array = next(given)
        return as_tensor(array, leaf.native) if torch.is_tensor(leaf.native) and leaf.is_array else leaf.native

    arguments, options = tree_map(with_new_data, call)
    return [*map(_data, tree_leaves(function(*arguments, **options)))]


def _with_fixed_draws(draws: FixedDraws, compute: Compute, data: list[Any]) -> Sequence[Any]:
    with fixing(draws):
        return compute(data)


def _as_value(item: Any) -> Value:
    return item if isinstance(item, Value) else Value(_data(item), native=item)


def _data(item: Any) -> Any:
    """Returns a tensor or a number as an array, and anything else as it is."""
    try:
        if torch.is_tensor(item):
            return snapshot(item)
    except ConversionError:  # NumPy has no such dtype or layout.
        return item
    return as_array(item) if isinstance(item, int | float | np.number) else item
