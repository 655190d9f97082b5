"""Reads the nodes of a GraphDef: their edges, their results, and how deep they lie in loops and branches."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from yobx._errors import ConversionError
from yobx.tensorflow.analysis.graph_defs import callees, node_name, reachable_functions
from yobx.tensorflow.internals import op_definition

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NESTING = {"Enter": 1, "Exit": -1, "Switch": 1, "_SwitchN": 1, "Merge": -1}


class Nodes(dict[str, Any]):
    """A GraphDef's nodes by name. `captured` names the placeholders that stand for variables, tables and constants."""

    def __init__(self, graph_def: Any, captured: Collection[str] = ()) -> None:
        super().__init__((node.name, node) for node in graph_def.node)
        for node in self.values():
            if missing := [name for name in map(node_name, node.input) if name not in self]:
                raise ConversionError(
                    f"the graph is cut short or damaged: {node.name!r} reads {missing[0]!r}, which it lacks"
                )
        self.placeholders = [name for name, node in self.items() if node.op in _PLACEHOLDERS and name not in captured]

    def has(self, tensor: str) -> bool:
        return node_name(tensor) in self and re.fullmatch(r"[^:^]+(:\d+)?", tensor) is not None

    def ancestors(self, roots: Iterable[str], follows: Callable[[str], bool] = bool) -> set[str]:
        """Returns the names of `roots` and of all nodes that they reach through references that `follows` accepts."""
        waiting, found = list(filter(follows, roots)), set[str]()
        while waiting:
            if (name := node_name(waiting.pop())) not in found:
                found.add(name)
                waiting += filter(follows, self[name].input)
        return found

    def between(self, inputs: Collection[str], outputs: Iterable[str]) -> set[str]:
        """Returns the names of the nodes that compute the tensors `outputs` from the tensors `inputs`."""
        ends = {*inputs, *(f"^{node_name(tensor)}" for tensor in inputs)}
        return self.ancestors(outputs, lambda reference: full_name(reference) not in ends)

    def descendants(self, roots: Iterable[str], follows: Callable[[str], bool] = bool) -> set[str]:
        """Returns the nodes `roots`, and all that read them through references that `follows` accepts."""
        waiting, found = list(roots), set[str]()
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += (reader for reader, reference in self.readers[name] if follows(reference))
        return found

    @cached_property
    def readers(self) -> dict[str, list[tuple[str, str]]]:
        """For each node, the name of each node that reads it, with the reference by which it does."""
        readers = defaultdict(list)
        for node in self.values():
            for reference in node.input:
                readers[node_name(reference)].append((node.name, full_name(reference)))
        return readers

    @cached_property
    def depths(self) -> dict[str, int]:
        """For each node, in the order of execution, a number that is positive inside a loop or a branch."""
        earlier = {
            name: [x for x in map(node_name, node.input) if not self[x].op.endswith("NextIteration")]
            for name, node in self.items()
        }
        depths: dict[str, int] = {}
        try:
            for name in TopologicalSorter(earlier).static_order():
                node, inputs = self[name], earlier[name]
                is_loop_header = len(inputs) < len(node.input) or any(self[x].op == "LoopCond" for x in inputs)
                step = 0 if is_loop_header else _NESTING.get(node.op.removeprefix("Ref"), 0)
                depths[name] = max((depths[x] for x in inputs), default=0) + step
        except CycleError as error:
            raise ConversionError(f"the graph has a cycle through {error.args[1][0]!r} that is no loop") from None
        return depths

    def dtype(self, tensor: str) -> int | None:
        """Returns the number of a tensor's dtype, or None if TensorFlow does not know its op."""
        node = self[node_name(tensor)]
        dtypes = [dtype for _, dtype in results_of(node, op_definition(node.op))]
        return next(iter(dtypes[output_index(tensor) :]), None)


def full_name(reference: str) -> str:
    """Returns an input reference with `:0` added if it has no index. A control input stays as it is."""
    return reference if ":" in reference or reference.startswith("^") else f"{reference}:0"


def output_index(tensor: str) -> int:
    return int(full_name(tensor).rpartition(":")[2])


def is_data(reference: str) -> bool:
    """Whether an input reference names a tensor, as opposed to a control input."""
    return not reference.startswith("^")


def data_inputs(node: Any) -> list[str]:
    return [full_name(reference) for reference in node.input if is_data(reference)]


def op_types_within(node: Any, functions: dict[str, Any]) -> set[str]:
    """Returns the op type of a node, and those in all functions that it reaches."""
    bodies = reachable_functions(callees([node], functions), functions).values()
    return {node.op, *(inner.op for body in bodies for inner in body.node_def)}


def public_attributes(node: Any) -> dict[str, Any]:
    """Returns a node's attributes without the private ones, whose devices, colocations and shapes may be stale."""
    return {key: value for key, value in node.attr.items() if not key.startswith("_")}


def results_of(node: Any, definition: Any) -> Iterator[tuple[str, int]]:
    """Yields each result of a node, as the name that a FunctionDef gives it and the number of its dtype."""
    if definition is None:
        return
    attributes = {attribute.name: attribute.default_value for attribute in definition.attr} | dict(node.attr)
    for arg in definition.output_arg:
        if arg.type_list_attr:
            dtypes = list(attributes[arg.type_list_attr].list.type)
        else:
            count = attributes[arg.number_attr].i if arg.number_attr else 1
            dtypes = [attributes[arg.type_attr].type if arg.type_attr else arg.type] * count
        yield from ((f"{node.name}:{arg.name}:{index}", dtype) for index, dtype in enumerate(dtypes))
