"""Looks at a stored graph's ops before TensorFlow loads it, since loading runs some of them.

The model may read its own variables and assets, and run the ops in `allowed_ops`.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from yobx._errors import ConversionError, Refusal, UnsupportedOpsError
from yobx.tensorflow.allowed_ops import Trust, objection
from yobx.tensorflow.bounds import held_functions
from yobx.tensorflow.internals import op_definition

#: A node that stands for a path has nothing but that path as its result.
_PATH_HOLDERS = frozenset({"Const", "Placeholder", "PlaceholderWithDefault"})
#: The ops that hand their inputs straight on to their functions, with how many they keep. A loop may change them.
_KEPT_INPUTS = {"PartitionedCall": 0, "StatefulPartitionedCall": 0, "If": 1, "StatelessIf": 1}


def functions_of(graph_def: Any) -> dict[str, Any]:
    functions: dict[str, Any] = {}
    for function in graph_def.library.function:
        if functions.setdefault(function.signature.name, function) != function:
            raise ConversionError(f"the graph has two functions called {function.signature.name!r}")
    return functions


def pin_calls(library: Any) -> None:
    """Grappler would swap a function for any other in the process that claims to implement the same interface."""
    for function in library.function:
        function.attr.pop("api_implements", None)


def assets_of(meta_graph: Any) -> Iterator[Any]:
    yield from meta_graph.asset_file_def
    if "saved_model_assets" in meta_graph.collection_def:
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            yield type(meta_graph)().asset_file_def.add().FromString(packed.value)


def node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


class Vetting:
    """Follows each path from where the loader hands it in, through identities and calls, to the op that opens it."""

    def __init__(self, functions: Mapping[str, Any], trusts: Trust) -> None:
        self._functions, self._trusts = functions, trusts
        self._waiting: deque[tuple[str, frozenset[int], str]] = deque()
        self._visited: set[tuple[str, frozenset[int]]] = set()
        self._refusals: dict[Refusal, None] = {}

    def function(self, name: str, own_arguments: frozenset[int], place: str) -> None:
        """Has `report` vet a function, whose arguments at the positions `own_arguments` are the model's own paths."""
        if (name, own_arguments) not in self._visited:
            self._visited.add((name, own_arguments))
            self._waiting.append((name, own_arguments, place))

    def graph(self, nodes: dict[str, Any], roots: Iterable[str], own: set[str], place: str) -> None:
        """Vets what `roots` reach. The nodes `own` give the model's own paths."""
        own = _with_identities(nodes, {name for name in own if name not in nodes or nodes[name].op in _PATH_HOLDERS})
        waiting, seen = [node_name(root) for root in roots], set[str]()
        while waiting:
            name = waiting.pop()
            if name in seen or name not in nodes:
                continue
            seen.add(name)
            node = nodes[name]
            waiting += map(node_name, node.input)
            own_inputs = frozenset(i for i, x in enumerate(node.input) if x[:1] != "^" and node_name(x) in own)
            self._node(node, own_inputs, place)

    def report(self, advice: str = "") -> None:
        while self._waiting:
            self._body(*self._waiting.popleft())
        if self._refusals:
            rule = "A model may compute, and read only its own variables and assets, so this one was not loaded."
            raise UnsupportedOpsError(list(self._refusals), f"{rule} {advice}")

    def _body(self, name: str, own_arguments: frozenset[int], place: str) -> None:
        function = self._functions[name]
        nodes = {node.name: node for node in function.node_def}
        arguments = [argument.name for argument in function.signature.input_arg]
        if len({*nodes, *arguments}) < len(function.node_def) + len(arguments):
            raise ConversionError(f"the function {name!r} has two nodes or arguments of one name")
        self.graph(nodes, nodes, {argument for i, argument in enumerate(arguments) if i in own_arguments}, place)

    def _node(self, node: Any, own_inputs: frozenset[int], place: str) -> None:
        is_call = node.op in self._functions
        reason = None if is_call and op_definition(node.op) is None else objection(node, own_inputs, self._trusts)
        if is_call:
            self.function(node.op, own_inputs, place)
        kept = _KEPT_INPUTS.get(node.op)
        for name in held_functions(node):
            if name in self._functions:
                self.function(name, frozenset(() if kept is None else (i - kept for i in own_inputs)), place)
            else:  # TensorFlow would look for it among its ops, and the functions of the whole process.
                reason = reason or "it calls a function that the model does not hold"
        if reason is not None:
            self._refusals[Refusal(node.op, f"{place}/{node.name}".lstrip("/"), reason)] = None


def _with_identities(nodes: Mapping[str, Any], names: set[str]) -> set[str]:
    """Adds the Identity nodes that repeat one of `names`."""
    copies: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes.values() if names else ():
        if node.op == "Identity" and node.input:
            copies[node_name(node.input[0])].append(node.name)
    found = list(names)
    for name in found:
        found += copies.pop(name, ())
    return set(found)
