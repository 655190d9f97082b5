"""Finds a graph's outputs where they are unambiguous, and guesses those of a training graph."""

from __future__ import annotations

import re
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError
from yobx.tensorflow.analysis.graph_defs import node_name
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.tf1.nodes import VARIABLES, Nodes, data_inputs, results_of

#: The ops that are no outputs even if nothing reads them.
_HOUSEKEEPING_OPS = re.compile(
    r".*(Assign|Apply|Summary|Save|Restore|Enqueue|Initialize|Dataset).*|Assert|NoOp|Const|Placeholder.*"
    r"|Queue(Close|Size|IsClosed).*|MakeIterator|IteratorToStringHandle|Reader.*|.*SerializeIterator"
)
_DATA_SOURCES = re.compile(r"Placeholder.*|IteratorGetNext.*|QueueDequeue.*")
_OPTIMIZER_OPS = re.compile(r".*Apply.*")
_LAYER_OPS = re.compile(r".*(Conv|MatMul|Gather|LSTM|GRU|RNN).*|Einsum")
#: The ops that only describe a prediction, or arrange it for a loss or a metric.
_AFTER_PREDICTION = re.compile(r"Shape.?|Size|Rank|.*Like|Reshape|ArgM..|Cast|Log|Neg|Abs|Square|Maximum|Minimum")
_BACKWARD_PASS = re.compile(r"(.*/)?(gradients|gradient_tape)(_\d+)?/.*")
MAX_NAMES_SHOWN = 20


def default_outputs(nodes: Nodes) -> list[str]:
    """Returns the tensors that nothing reads, or raises if they may not be the outputs.

    Freezing prunes all else, so a frozen graph may have several. Any other graph must have just one, and no optimiser.
    """
    ends, is_pruned = unread_results(nodes)
    is_for_training = any(_OPTIMIZER_OPS.fullmatch(node.op) for node in nodes.values())
    are_unambiguous = 0 < len(ends) <= MAX_NAMES_SHOWN if is_pruned else len(ends) == 1 and not is_for_training
    if are_unambiguous:
        return [tensor for name in ends for tensor in _results(nodes[name])]
    likely = ends if is_pruned else _predictions(nodes) or ends
    others = [x for x in ends if x not in likely and not _BACKWARD_PASS.fullmatch(x) and nodes[x].op != "Shape"]
    found = f"\n  likely: {_listed(likely)}" if likely else ""
    found += f"\n  also unused: {_listed(others)}" if others else ""
    error = ArgumentError(f"cannot tell the graph's outputs, so name them with --outputs or outputs={found}")
    raise error.with_remedy(outputs=likely) if likely else error


def _listed(names: list[str]) -> str:
    return f"{names[:MAX_NAMES_SHOWN]}{' and more' if len(names) > MAX_NAMES_SHOWN else ''}"


def unread_results(nodes: Nodes) -> tuple[list[str], bool]:
    """Returns the unread nodes that may be outputs, and whether the graph is pruned.

    A pruned graph has no variables and no other unread nodes.
    """
    placeholders = set(nodes.placeholders)
    unread = [x for name, x in nodes.items() if not nodes.readers[name] and name not in placeholders and x.op != "NoOp"]
    sources = [node.name for node in nodes.values() if _DATA_SOURCES.fullmatch(node.op)]
    fed = nodes.descendants(sources) if sources else nodes
    ends = [
        node
        for node in unread
        if node.name in fed and nodes.depths[node.name] <= 0 and not _is_housekeeping(nodes, node)
    ]
    is_pruned = len(ends) == len(unread) and not any(node.op in VARIABLES for node in nodes.values())
    if not is_pruned:  # Every loop variable has an Exit, even if nobody wants its final value.
        ends = [node for node in ends if node.op != "Exit"] or ends
    return [node.name for node in ends], is_pruned


def _predictions(nodes: Nodes) -> list[str]:
    """Returns the last nodes of the forward pass that need no labels.

    They lie behind the longest chain of layers, and depend on the fewest sources of data. A loss depends on more.
    A flag or a scalar, such as a dropout's rate, is no source of data.
    """
    layers, sources = _layers_and_sources(nodes)
    computed = [name for name in sources if sources[name] and nodes.depths[name] <= 0]
    deepest = max((layers[name] for name in computed), default=0)
    candidates = [name for name in computed if layers[name] == deepest]
    fewest = min((sources[name] for name in candidates), key=len, default=None)
    names = [name for name in candidates if sources[name] == fewest]
    if unread := [name for name in names if not nodes.readers[name] and nodes[name].op != "Exit"]:
        return [name for name in unread if not _AFTER_PREDICTION.fullmatch(nodes[name].op)] or unread
    described = nodes.descendants(name for name in names if nodes[name].op in ("Shape", "Size", "Rank", "ZerosLike"))
    kept = [name for name in names if not _AFTER_PREDICTION.fullmatch(nodes[name].op)]
    kept = [name for name in kept if name not in described] or kept
    return [max(kept, key=list(nodes).index)] if kept else []


def _layers_and_sources(nodes: Nodes) -> tuple[dict[str, int], dict[str, frozenset[str]]]:
    """Maps each node of the forward pass to the number of layers before it, and to the data tensors that feed it."""
    layers: dict[str, int] = {}
    sources: dict[str, frozenset[str]] = {}
    backward = nodes.descendants(filter(_BACKWARD_PASS.fullmatch, nodes))
    for name in [*nodes.depths, *nodes.depths]:  # The second round carries the layers in a loop to its results.
        node = nodes[name]
        inputs = data_inputs(node)
        if name in backward or (_is_housekeeping(nodes, node) and not _gives_data(node)):
            continue
        if _gives_data(node):
            layers[name], sources[name] = 0, frozenset()
        elif fed := [x for x in inputs if node_name(x) in layers]:
            is_layer = bool(_LAYER_OPS.fullmatch(node.op)) and len(fed) < len(inputs)
            is_layer |= node.op.endswith("While") and any(nodes[node_name(x)].op in VARIABLES for x in inputs)
            layers[name] = max(layers[node_name(x)] for x in fed) + is_layer
            sources[name] = frozenset().union(*(sources[node_name(x)] or {x} for x in fed))
    return layers, sources


def _gives_data(node: Any) -> bool:
    if not node.op.startswith("Placeholder"):
        return bool(_DATA_SOURCES.fullmatch(node.op))
    dtype, shape = tf.as_dtype(node.attr["dtype"].type), tf.TensorShape(node.attr["shape"].shape)
    is_flag = dtype.is_bool and shape.rank in (None, 0)
    is_rate = dtype.is_floating and shape.rank == 0
    return not (is_flag or is_rate)


def _is_housekeeping(nodes: Nodes, node: Any) -> bool:
    is_part_of_saver = any(nodes[node_name(x)].op.startswith(("Save", "MergeV2")) for x in node.input)
    return is_part_of_saver or bool(_HOUSEKEEPING_OPS.fullmatch(node.op))


def _results(node: Any) -> list[str]:
    """Returns the names of a node's results, without those that only serve the op's own bookkeeping."""
    definition = op_definition(node.op)
    if definition is None or node.op.startswith(("FusedBatchNorm", "Merge")):
        return [node.name]
    return [f"{node.name}:{index}" for index, _ in enumerate(results_of(node, definition))]
