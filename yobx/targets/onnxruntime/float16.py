"""Says which float16 nodes may be left to onnxruntime, which runs a node that lacks a float16 kernel in float32.

onnxruntime adds the Casts for that by itself, and drops those between two such nodes. So a chain of nodes is rounded
only at its end. That is harmless, except where the rounding decides the result: `Floor(x * 10)` needs the rounded
product. Casts that the file holds are kept, so `kernel_dtypes` writes them there. They also keep onnxruntime from
folding a scale into float16 weights, which it does without regard to their range.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import RANDOM, REARRANGING
from yobx.passes.cleanup.rounding import is_reproducible, operands_of_jump, values_leading_to

#: onnxruntime's own Casts give these operators, or the definitions that it expands them to, conflicting dtypes.
_BROKEN_BY_ITS_CASTS = RANDOM | {"CastLike", "EyeLike", "MeanVarianceNormalization"}
#: The operators that make an attention's mask from a large negative number.
_MASK_MAKING = REARRANGING | {"Cast", "Mul", "Where"}
#: Added to a number below this, a float16 score loses the digits that matter to a Softmax.
_HIGHEST_MASK = -256


def nodes_needing_casts(g: GraphBuilder) -> set[Node]:
    """Returns the nodes that need Casts in the file if they lack a float16 kernel."""
    rounded = values_leading_to(g, operands_of_jump)
    return (
        _masked_softmaxes(g)
        | _unfolded_scales(g)
        | {
            node
            for _, node in editor.walk(g)
            if node.domain
            or node.kind in _BROKEN_BY_ITS_CASTS
            or operands_of_jump(g, node)
            or (is_reproducible(node) and not rounded.isdisjoint(node.results))
        }
    )


def _unfolded_scales(g: GraphBuilder) -> set[Node]:
    """Returns the nodes that scale a convolution's channels. The `weights` pass has folded those that are safe to."""
    convolved: set[str] = set()
    found: set[Node] = set()
    for _, node in editor.walk(g):
        variables = [x for x in node.operands if x and not editor.fact(g, x).is_constant]
        follows = len(variables) == 1 and variables[0] in convolved and len(editor.consumers(g, variables[0])) == 1
        if node.kind == "Conv" or (follows and node.kind == "Add"):
            convolved.update(node.results)
        elif follows and node.kind in ("BatchNormalization", "Mul"):
            found.add(node)
    return found


def _masked_softmaxes(g: GraphBuilder) -> set[Node]:
    """Returns each Softmax of scores plus a mask, and its Add. Rounding levels the scores of a masked row."""
    masks: set[str] = set()

    def is_mask(name: str) -> bool:
        fact = editor.fact(g, name)
        if fact.array is None or fact.array.dtype.kind != "f":
            return name in masks
        # A constant mask counts only if it masks a whole row. With -inf, rounding changes nothing.
        highest = fact.array.max(-1, initial=-float("inf")) if fact.array.ndim else fact.array
        return bool(((highest < _HIGHEST_MASK) & (highest > -float("inf"))).any())

    found: set[Node] = set()
    for _, node in editor.walk(g):
        if node.kind in _MASK_MAKING and any(is_mask(name) for name in node.operands if name):
            masks.update(node.results)
        elif node.kind == "Softmax" and (addition := editor.producer(g, node.operands[0], "Add")):
            found |= {addition, node} if any(map(is_mask, addition.operands)) else set()
    return found
