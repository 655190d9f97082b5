"""Finds a graph's tensors by name, and its inputs and outputs where they are plain."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from yobx._errors import ArgumentError, ConversionError
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.vetting import node_name

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
#: What stands at the end of a graph without being a result.
_CHORES = re.compile(r".*(Assign|Apply|Summary|Save|Restore|Enqueue|Initialize).*|Assert|NoOp|Const|Placeholder.*")
_DATA = ("Placeholder", "Iterator", "QueueDequeue")
_TRAINS = re.compile(r".*Apply.*")
_NESTING = {"Enter": 1, "Exit": -1, "Switch": 1, "_SwitchN": 1, "Merge": -1}
_SHOWN = 20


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
        if self.has(name):
            return full_name(name)
        close = difflib.get_close_matches(node_name(name), self)
        placeholders = [node.name for node in self.values() if node.op in PLACEHOLDERS][:_SHOWN]
        hint = f"similar names are {close}" if close else f"it goes from {placeholders} to {_ends(self)[0][:_SHOWN]}"
        raise ArgumentError(f"the graph has no tensor {name!r}; {hint}")

    def ancestors(self, roots: Iterable[str], follows: Callable[[str], bool] = bool) -> set[str]:
        """The nodes that `roots` name, and those that they reach along the inputs that it `follows`."""
        waiting, found = list(filter(follows, roots)), set[str]()
        while waiting:
            if (name := node_name(waiting.pop())) not in found:
                found.add(name)
                waiting += filter(follows, self[name].input)
        return found


def full_name(reference: str) -> str:
    return reference if ":" in reference or reference.startswith("^") else f"{reference}:0"


def public_attributes(node: Any) -> dict[str, Any]:
    """The private ones hold devices, colocations and shapes, which may be out of date."""
    return {key: value for key, value in node.attr.items() if not key.startswith("_")}


def plain_inputs(nodes: Nodes, outputs: Sequence[str]) -> list[str]:
    """The placeholders that the outputs need. One with a default is a setting, unless there are only such."""
    needed = nodes.ancestors(outputs)
    reached = [node for node in nodes.values() if node.name in needed]
    optional = [node.name for node in reached if node.op == "PlaceholderWithDefault" and node.attr["shape"].shape.dim]
    return [node.name for node in reached if node.op in PLACEHOLDERS] or optional


def plain_outputs(nodes: Nodes) -> list[str]:
    """Freezing leaves no loose ends but the outputs. In any other graph, a single one must stand out."""
    ends, is_pruned = _ends(nodes)
    trains = any(_TRAINS.fullmatch(node.op) for node in nodes.values())
    if not ends or len(ends) > (_SHOWN if is_pruned else not trains):
        found = f"; these tensors go unused: {ends[:_SHOWN]}" + " and more" * (len(ends) > _SHOWN) if ends else ""
        raise ArgumentError(f"cannot tell the graph's outputs, so name them with --outputs or outputs={found}")
    return [tensor for name in ends for tensor in _results(nodes[name])]


def _ends(nodes: Nodes) -> tuple[list[str], bool]:
    """The unread nodes that may be outputs, and whether the graph has no others."""
    readers = defaultdict[str, list[str]](list)
    for node in nodes.values():
        for name in map(node_name, node.input):
            readers[name].append(node.name)
    loose = [node for node in nodes.values() if node.name not in readers and node.op not in (*PLACEHOLDERS, "NoOp")]
    waiting, fed = [node.name for node in nodes.values() if node.op.startswith(_DATA)], set[str]()
    while waiting:
        if (name := waiting.pop()) not in fed:
            fed.add(name)
            waiting += readers[name]
    depths = _depths(nodes)
    ends = [node for node in loose if node.name in fed and depths[node.name] <= 0 and not _is_chore(nodes, node)]
    is_pruned = len(ends) == len(loose) and not any(node.op in VARIABLES for node in nodes.values())
    if not is_pruned:  # Every loop variable has an Exit, wanted or not.
        ends = [node for node in ends if node.op != "Exit"] or ends
    return [node.name for node in ends], is_pruned


def _depths(nodes: Nodes) -> dict[str, int]:
    """For each node, a number that is positive if it stands in a loop or a branch."""
    earlier = {
        name: [x for x in map(node_name, node.input) if not nodes[x].op.endswith("NextIteration")]
        for name, node in nodes.items()
    }
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(earlier).static_order():
            node, inputs = nodes[name], earlier[name]
            is_loops_own = len(inputs) < len(node.input) or any(nodes[x].op == "LoopCond" for x in inputs)
            step = 0 if is_loops_own else _NESTING.get(node.op.removeprefix("Ref"), 0)
            depths[name] = max((depths[x] for x in inputs), default=0) + step
    except CycleError as error:
        raise ConversionError(f"the graph has a cycle through {error.args[1][0]!r} that is no loop") from None
    return depths


def _is_chore(nodes: Nodes, node: Any) -> bool:
    is_savers = any(nodes[node_name(x)].op.startswith(("Save", "MergeV2")) for x in node.input)
    return is_savers or bool(_CHORES.fullmatch(node.op))


def _results(node: Any) -> list[str]:
    """All of a node's results, except those that are only its bookkeeping."""
    definition = op_definition(node.op)
    if definition is None or node.op.startswith(("FusedBatchNorm", "Merge")):
        return [node.name]
    lists = ((arg.number_attr, arg.type_list_attr) for arg in definition.output_arg)
    count = sum(node.attr[n].i if n else len(node.attr[types].list.type) if types else 1 for n, types in lists)
    return [f"{node.name}:{index}" for index in range(count)]
