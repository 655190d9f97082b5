"""Checks a stored graph's ops before TensorFlow loads it, since loading runs some of them.

The model may read its own variables and assets, and run the ops in `allowed_ops`.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

from yobx._errors import ConversionError, Refusal, UnsupportedOpsError
from yobx.tensorflow.analysis.graph_defs import attribute_functions, node_name
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.safety.allowed_ops import Trust, refusal_reason

#: The ops that may hold the path of one of the model's files. Their only result is the path that is fed.
_PATH_HOLDERS = frozenset({"Const", "Placeholder", "PlaceholderWithDefault"})
#: The ops that pass their inputs unchanged to their functions, each with the number of leading inputs that it does not
#: pass. Loops are not listed, since a body may replace a path.
_LEADING_INPUTS = {"PartitionedCall": 0, "StatefulPartitionedCall": 0, "If": 1, "StatelessIf": 1}


def pin_calls(library: Any) -> None:
    """Makes each call run the function that it names.

    Grappler would otherwise swap in any function of the process that has the same `api_implements`, audited or not.
    """
    for function in library.function:
        function.attr.pop("api_implements", None)


class GraphAudit:
    """Collects the ops that may not run, in graphs and in the functions that they call.

    An op may open only the model's own files. So the audit follows each path that the loader feeds, through identities
    and calls, to the op that opens it. In all methods, `place` is the prefix of an op's name in a refusal.
    """

    def __init__(self, functions: Mapping[str, Any], trusts: Trust) -> None:
        self._functions, self._trusts = functions, trusts
        self._waiting: deque[tuple[str, frozenset[int], str]] = deque()
        self._visited: set[tuple[str, frozenset[int]]] = set()
        self._refusals: dict[Refusal, None] = {}

    def add_function(self, name: str, own_arguments: frozenset[int], place: str) -> None:
        """Queues a function for `finish` to check. Its arguments at `own_arguments` are the model's own paths."""
        if (name, own_arguments) not in self._visited:
            self._visited.add((name, own_arguments))
            self._waiting.append((name, own_arguments, place))

    def check_nodes(self, nodes: dict[str, Any], roots: Iterable[str], own_paths: set[str], place: str) -> None:
        """Checks the nodes that `roots` depend on. The nodes in `own_paths` hold the model's own paths."""
        own_paths = _with_identities(
            nodes, {name for name in own_paths if name not in nodes or nodes[name].op in _PATH_HOLDERS}
        )
        waiting, seen = [node_name(root) for root in roots], set[str]()
        while waiting:
            name = waiting.pop()
            if name in seen or name not in nodes:
                continue
            seen.add(name)
            node = nodes[name]
            waiting += map(node_name, node.input)
            own_inputs = frozenset(i for i, x in enumerate(node.input) if x[:1] != "^" and node_name(x) in own_paths)
            self._check_node(node, own_inputs, place)

    def finish(self) -> None:
        """Checks the queued functions, and raises `UnsupportedOpsError` if any op was refused."""
        while self._waiting:
            self._check_function(*self._waiting.popleft())
        if self._refusals:
            rule = "A model may compute, and read only its own variables and assets, so this one was not loaded."
            raise UnsupportedOpsError(list(self._refusals), rule=rule)

    def _check_function(self, name: str, own_arguments: frozenset[int], place: str) -> None:
        function = self._functions[name]
        nodes = {node.name: node for node in function.node_def}
        arguments = [argument.name for argument in function.signature.input_arg]
        if len({*nodes, *arguments}) < len(function.node_def) + len(arguments):
            raise ConversionError(f"the function {name!r} has two nodes or arguments of one name")
        self.check_nodes(nodes, nodes, {argument for i, argument in enumerate(arguments) if i in own_arguments}, place)

    def _check_node(self, node: Any, own_inputs: frozenset[int], place: str) -> None:
        is_call = node.op in self._functions
        reason = None if is_call and op_definition(node.op) is None else refusal_reason(node, own_inputs, self._trusts)
        if is_call:
            self.add_function(node.op, own_inputs, place)
        leading = _LEADING_INPUTS.get(node.op)
        for name in attribute_functions(node):
            if name in self._functions:
                self.add_function(name, frozenset(() if leading is None else (i - leading for i in own_inputs)), place)
            else:  # TensorFlow would look for it among its ops, and the functions of the whole process.
                reason = reason or "it calls a function that the model does not hold"
        if reason is not None:
            self._refusals[Refusal(node.op, f"{place}/{node.name}".lstrip("/"), reason)] = None


def _with_identities(nodes: Mapping[str, Any], names: set[str]) -> set[str]:
    """Returns `names`, and the Identity nodes that copy one of them, directly or through others."""
    copies: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes.values() if names else ():
        if node.op == "Identity" and node.input:
            copies[node_name(node.input[0])].append(node.name)
    found = list(names)
    for name in found:
        found += copies.pop(name, ())
    return set(found)
