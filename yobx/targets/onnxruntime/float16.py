"""Says which float16 nodes may be left to onnxruntime, which runs a node that lacks a float16 kernel in float32.

onnxruntime adds the Casts for that by itself, and drops those between two such nodes. So a chain of nodes is rounded
only at its end. That is harmless, except before a node whose result jumps: `Floor(x * 10)` needs the rounded product.
Casts that the file holds are kept, so `kernel_dtypes` writes them there.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, RANDOM, REARRANGING
from yobx.passes.analysis.patterns import number

#: onnxruntime's own Casts give these operators, or the definitions that it expands them to, conflicting dtypes.
_BROKEN_BY_ITS_CASTS = RANDOM | {"CastLike", "EyeLike", "MeanVarianceNormalization"}
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_JUMPING = _COMPARISONS | {"Ceil", "Floor", "IsInf", "Mod", "Round", "Sign", "Unique"}
#: Both sides compute these alike, to the last bit or nearly. A sum of many terms differs however it is rounded.
_REPRODUCIBLE = ELEMENTWISE | REARRANGING | {"Concat", "Identity", "ReduceMax", "ReduceMin"}


def nodes_needing_casts(g: GraphBuilder) -> set[Node]:
    """Returns the nodes that need Casts in the file if they lack a float16 kernel."""
    nodes = [node for _, node in editor.walk(g)]
    found = {node for node in nodes if node.domain or node.kind in _BROKEN_BY_ITS_CASTS}
    rounded: set[str] = set()
    for node in reversed(nodes):
        if _jumps(g, node) or (node.kind in _REPRODUCIBLE and not rounded.isdisjoint(node.results)):
            found.add(node)
            rounded.update(x for x in node.operands if x and editor.fact(g, x).dtype == FLOAT16)
    return found


def _jumps(g: GraphBuilder, node: Node) -> bool:
    """Whether the last bit of an operand may decide the node's result."""
    if node.kind == "Cast":
        dtype = editor.fact(g, node.results[0]).dtype
        return dtype is not None and not is_float(dtype)
    if node.kind in _COMPARISONS - {"Equal"} and any(number(g, x) == 0 for x in node.operands):
        return False  # Activations test signs, and are continuous at zero.
    return node.kind in _JUMPING
