"""Looks into calls, loops and branches: their functions, and which inputs a function returns or assigns to."""

from __future__ import annotations

import re
from collections.abc import Iterator

import tensorflow as tf

from yobx.tensorflow.analysis.xla_modules import XLA_CALL, module_of
from yobx.tensorflow.internals import function_graph

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
LOOPS = frozenset({"While", "StatelessWhile"})
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
NESTING = CALLS | LOOPS | BRANCHES
#: The ops of which each result is the input at the same position, whatever its dtype.
IDENTITIES = frozenset({"Identity", "IdentityN", "StopGradient"})
ASSIGNMENT = re.compile(
    r"Assign.*|Resource(Scatter|Apply|SparseApply|StridedSliceAssign|CountUpTo).*"
    r"|RngReadAndSkip|RngSkip|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial).*"
)


def bodies(op: tf.Operation) -> Iterator[tf.Graph]:
    """Yields the graphs of the functions in an op's attributes. A loop's condition comes before its body."""
    for definition in op.op_def.attr:
        if definition.type in ("func", "list(func)"):
            value = op.get_attr(definition.name)
            for function in value if definition.type == "list(func)" else [value]:
                if function.name:
                    yield function_graph(op.graph, function.name)


def all_operations(graph: tf.Graph) -> Iterator[tf.Operation]:
    """Yields each op of a graph and of every function that it reaches, once."""
    graphs, seen = [graph], {graph}
    while graphs:
        for op in graphs.pop().get_operations():
            yield op
            new = dict.fromkeys(body for body in bodies(op) if body not in seen)
            seen.update(new)
            graphs += new


def arguments(op: tf.Operation) -> list[tf.Tensor]:
    """Returns the inputs that a call, loop or branch passes to its functions: all but a branch's selector."""
    return list(op.inputs[1:] if op.type in BRANCHES else op.inputs)


def before_identities(tensor: tf.Tensor) -> tf.Tensor:
    """Returns the tensor at the start of the chain of identity ops that ends at `tensor`."""
    while tensor.op.type in IDENTITIES:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def _assigns_own_value(op: tf.Operation) -> bool:
    """Whether the op assigns a variable its own value, as Keras's export from JAX does for each untrained one."""
    if op.type != "AssignVariableOp":
        return False
    value = before_identities(op.inputs[1])
    if value.op.type == XLA_CALL and (position := module_of(value.op).input_behind(value.value_index)) is not None:
        value = before_identities(value.op.inputs[position])
        return value.op.type == "ReadVariableOp" and value.op.inputs[0] is op.inputs[0]
    return False


class Aliases:
    """Follows tensors back to the inputs of their graph, and caches the answers."""

    def __init__(self, counts_only_changes: bool = False) -> None:
        """With `counts_only_changes`, assigning a variable its own value is no assignment."""
        self._counts_only_changes = counts_only_changes
        self._positions: dict[tf.Graph, dict[str, int | None]] = {}
        self._assigned: dict[tf.Graph, frozenset[int]] = {}

    def input_behind(self, tensor: tf.Tensor) -> int | None:
        """Returns the position of the graph's input that `tensor` is an unchanged copy of, or None."""
        tensor = before_identities(tensor)
        if tensor.graph not in self._positions:
            self._positions[tensor.graph] = {given.name: i for i, given in enumerate(tensor.graph.inputs)}
        known = self._positions[tensor.graph]
        if tensor.name not in known:
            position = self._argument_behind(tensor.op, tensor.value_index)
            known[tensor.name] = None if position is None else self.input_behind(arguments(tensor.op)[position])
        return known[tensor.name]

    def _argument_behind(self, op: tf.Operation, index: int) -> int | None:
        """Returns the position of the argument that a call, loop or branch returns as its result `index`, or None."""
        if op.type not in NESTING:
            return None
        graphs = list(bodies(op))
        if op.type in LOOPS:
            del graphs[0]  # The condition returns none of the loop's results.
        found = {self.input_behind(body.outputs[index]) for body in graphs}
        return found.pop() if len(found) == 1 and (op.type not in LOOPS or index in found) else None

    def assigned(self, graph: tf.Graph) -> frozenset[int]:
        """Returns the positions of the inputs that are variables to which the graph may assign."""
        if graph not in self._assigned:
            handles = []
            for op in graph.get_operations():
                if ASSIGNMENT.fullmatch(op.type) and not (self._counts_only_changes and _assigns_own_value(op)):
                    handles += [tensor for tensor in op.inputs if tensor.dtype == tf.resource]
                elif op.type in NESTING:
                    given = arguments(op)
                    handles += [given[position] for body in bodies(op) for position in self.assigned(body)]
            self._assigned[graph] = frozenset(p for p in map(self.input_behind, handles) if p is not None)
        return self._assigned[graph]
