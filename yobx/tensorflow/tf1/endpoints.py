"""Finds a graph's tensors by name, and infers its inputs and outputs where they are unambiguous."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from yobx._errors import ArgumentError, ConversionError
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.safety.graph_audit import node_name

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
#: The ops that are no outputs even if nothing reads them.
_HOUSEKEEPING_OPS = re.compile(
    r".*(Assign|Apply|Summary|Save|Restore|Enqueue|Initialize).*|Assert|NoOp|Const|Placeholder.*"
)
_DATA_SOURCES = ("Placeholder", "Iterator", "QueueDequeue")
_OPTIMIZER_OPS = re.compile(r".*Apply.*")
_NESTING = {"Enter": 1, "Exit": -1, "Switch": 1, "_SwitchN": 1, "Merge": -1}
_MAX_NAMES_SHOWN = 20


class Nodes(dict[str, Any]):
    """A GraphDef's nodes by name."""

    def __init__(self, graph_def: Any) -> None:
        super().__init__((node.name, node) for node in graph_def.node)
        for node in self.values():
            if missing := [name for name in map(node_name, node.input) if name not in self]:
                raise ConversionError(
                    f"the graph is cut short or damaged: {node.name!r} reads {missing[0]!r}, which it lacks"
                )

    def has(self, tensor: str) -> bool:
        return node_name(tensor) in self and re.fullmatch(r"[^:^]+(:\d+)?", tensor) is not None

    def tensor(self, name: str) -> str:
        """Returns a tensor's name with its index, or raises with suggestions if the graph has no such node."""
        if self.has(name):
            return full_name(name)
        close = difflib.get_close_matches(node_name(name), self)
        placeholders = [node.name for node in self.values() if node.op in PLACEHOLDERS][:_MAX_NAMES_SHOWN]
        if close:
            hint = f"similar names are {close}"
        else:
            hint = f"it goes from {placeholders} to {_output_candidates(self)[0][:_MAX_NAMES_SHOWN]}"
        raise ArgumentError(f"the graph has no tensor {name!r}; {hint}")

    def ancestors(self, roots: Iterable[str], follows: Callable[[str], bool] = bool) -> set[str]:
        """Returns the names of `roots` and of all nodes that they reach through references that `follows` accepts."""
        waiting, found = list(filter(follows, roots)), set[str]()
        while waiting:
            if (name := node_name(waiting.pop())) not in found:
                found.add(name)
                waiting += filter(follows, self[name].input)
        return found


def full_name(reference: str) -> str:
    """Returns an input reference with `:0` added if it has no index. A control input stays as it is."""
    return reference if ":" in reference or reference.startswith("^") else f"{reference}:0"


def public_attributes(node: Any) -> dict[str, Any]:
    """Returns a node's attributes without the private ones, whose devices, colocations and shapes may be stale."""
    return {key: value for key, value in node.attr.items() if not key.startswith("_")}


def default_inputs(nodes: Nodes, outputs: Sequence[str]) -> list[str]:
    """Returns the placeholders that the outputs need, or if there are none, the non-scalar ones that have a default."""
    needed = nodes.ancestors(outputs)
    reached = [node for node in nodes.values() if node.name in needed]
    optional = [node.name for node in reached if node.op == "PlaceholderWithDefault" and node.attr["shape"].shape.dim]
    return [node.name for node in reached if node.op in PLACEHOLDERS] or optional


def default_outputs(nodes: Nodes) -> list[str]:
    """Returns the tensors that nothing reads, or raises if they may not be the outputs.

    Freezing prunes all else, so a frozen graph may have several. Any other graph must have just one, and no optimiser.
    """
    ends, is_pruned = _output_candidates(nodes)
    if is_pruned:
        max_outputs = _MAX_NAMES_SHOWN
    else:
        has_optimizer = any(_OPTIMIZER_OPS.fullmatch(node.op) for node in nodes.values())
        max_outputs = 0 if has_optimizer else 1
    if not ends or len(ends) > max_outputs:
        found = f"; these tensors go unused: {ends[:_MAX_NAMES_SHOWN]}" if ends else ""
        if len(ends) > _MAX_NAMES_SHOWN:
            found += " and more"
        raise ArgumentError(f"cannot tell the graph's outputs, so name them with --outputs or outputs={found}")
    return [tensor for name in ends for tensor in _results(nodes[name])]


def _output_candidates(nodes: Nodes) -> tuple[list[str], bool]:
    """Returns the unread nodes that may be outputs, and whether the graph is pruned.

    A pruned graph has no variables and no other unread nodes.
    """
    readers = defaultdict[str, list[str]](list)
    for node in nodes.values():
        for name in map(node_name, node.input):
            readers[name].append(node.name)
    unread = [node for node in nodes.values() if node.name not in readers and node.op not in (*PLACEHOLDERS, "NoOp")]
    waiting, fed = [node.name for node in nodes.values() if node.op.startswith(_DATA_SOURCES)], set[str]()
    while waiting:
        if (name := waiting.pop()) not in fed:
            fed.add(name)
            waiting += readers[name]
    depths = _nesting_depths(nodes)
    ends = [
        node for node in unread if node.name in fed and depths[node.name] <= 0 and not _is_housekeeping(nodes, node)
    ]
    is_pruned = len(ends) == len(unread) and not any(node.op in VARIABLES for node in nodes.values())
    if not is_pruned:  # Every loop variable has an Exit, even if nobody wants its final value.
        ends = [node for node in ends if node.op != "Exit"] or ends
    return [node.name for node in ends], is_pruned


def _nesting_depths(nodes: Nodes) -> dict[str, int]:
    """Returns a number for each node, which is positive if the node is inside a loop or a branch."""
    earlier = {
        name: [x for x in map(node_name, node.input) if not nodes[x].op.endswith("NextIteration")]
        for name, node in nodes.items()
    }
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(earlier).static_order():
            node, inputs = nodes[name], earlier[name]
            is_loop_header = len(inputs) < len(node.input) or any(nodes[x].op == "LoopCond" for x in inputs)
            step = 0 if is_loop_header else _NESTING.get(node.op.removeprefix("Ref"), 0)
            depths[name] = max((depths[x] for x in inputs), default=0) + step
    except CycleError as error:
        raise ConversionError(f"the graph has a cycle through {error.args[1][0]!r} that is no loop") from None
    return depths


def _is_housekeeping(nodes: Nodes, node: Any) -> bool:
    is_part_of_saver = any(nodes[node_name(x)].op.startswith(("Save", "MergeV2")) for x in node.input)
    return is_part_of_saver or bool(_HOUSEKEEPING_OPS.fullmatch(node.op))


def _results(node: Any) -> list[str]:
    """Returns the names of a node's results, without those that only serve the op's own bookkeeping."""
    definition = op_definition(node.op)
    if definition is None or node.op.startswith(("FusedBatchNorm", "Merge")):
        return [node.name]
    count = sum(_tensor_count(node, arg) for arg in definition.output_arg)
    return [f"{node.name}:{index}" for index in range(count)]


def _tensor_count(node: Any, arg: Any) -> int:
    """Returns the number of tensors in one output of an op's definition, which may be a list."""
    if arg.number_attr:
        return node.attr[arg.number_attr].i
    if arg.type_list_attr:
        return len(node.attr[arg.type_list_attr].list.type)
    return 1
