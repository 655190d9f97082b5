"""Answers questions about a model from its ONNX graph, which is the same on every back end."""

from __future__ import annotations

from collections.abc import Iterable

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, is_float
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.graph_state import subgraphs
from yobx.builder.liveness import live_nodes, nodes_of

#: The operators that give floats for integer inputs too, or that do not read their input's values.
_MAKES_FLOATS = frozenset(
    """Cos DFT Erf Exp Gelu Log LogSoftmax ReduceMean Shape Sigmoid Sin Size Softmax Softplus Sqrt Tanh""".split()  # noqa: SIM905
)


def inputs_behind(g: GraphBuilder, results: Iterable[int]) -> set[int]:
    """Returns the positions of the inputs that the outputs at these positions depend on."""
    outputs = editor.outputs(g)
    needed = {outputs[position] for position in results}
    for node in reversed(nodes_of(g)):
        if not needed.isdisjoint(node.results):
            inner = [each for body in subgraphs(node) for each in live_nodes(body)]
            needed.update(x for reader in (node, *inner) for x in reader.operands)
    return {position for position, name in enumerate(editor.inputs(g)) if name in needed}


def may_be_integers(g: GraphBuilder, count: int) -> bool:
    """Whether the first `count` inputs, which are floats, may be meant as integers.

    They may unless a weight or a float function meets them before anything needs their exact values.
    """
    unconverted, floats = set(editor.inputs(g)[:count]), set()
    for node in live_nodes(g.graph_state):
        operands = [x for x in node.operands if x]
        has_floats = any(x in floats or editor.fact(g, x).variable for x in operands if is_float(g.get_type(x)))
        if not unconverted.isdisjoint(operands) and node.kind not in _MAKES_FLOATS:
            dtype = g.get_type(node.results[0])
            if node.kind in ("Floor", "Mod") or (node.kind == "Cast" and dtype != BOOL and not is_float(dtype)):
                return True
            if not has_floats and dtype != BOOL:
                unconverted.update(node.results)
                continue
        if has_floats or node.kind in _MAKES_FLOATS:
            floats.update(node.results)
    return not unconverted.isdisjoint(editor.outputs(g))
