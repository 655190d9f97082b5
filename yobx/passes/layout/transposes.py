"""The `layout` pass moves each Transpose down the graph until it meets its inverse, so that the two cancel.

    Conv -> Transpose -> Relu -> Transpose -> Conv     becomes   Conv -> Relu -> Conv

The pass is one forward sweep. It treats a Transpose's result as a *stored* value (the Transpose's operand) with a
*pending* permutation. A node that can work on the stored value is rewritten to do so, by a rule in `transpose_rules`,
and its own result then has a pending permutation in turn. A Transpose stays only where some node needs its result, and
all such nodes share one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, REDUCTIONS
from yobx.passes.cleanup.reshapes import moves_only_unit_axes
from yobx.passes.layout.quantized_weights import channel_axis
from yobx.passes.layout.transpose_rules import QUANTIZATION, RULES, Perm, TransposedOperands, data_operands, inverse

#: An image with at most this many channels, such as RGBA, is too narrow to broadcast along quickly.
_FEW_CHANNELS = 4


class _Pending(NamedTuple):
    """A value that equals `Transpose(stored, perm)`."""

    stored: str
    perm: Perm


def sink_transposes(g: GraphBuilder) -> None:
    worthwhile = _nodes_that_lead_to_a_transpose(g)

    def rule(g: GraphBuilder, node: Node) -> Sequence[str] | str | None:
        if node.kind == "Transpose":
            return _simplify_transpose(g, node)
        return _sink(g, node, node in worthwhile) if node.kind in RULES else None

    editor.sweep(g, rule)


def _nodes_that_lead_to_a_transpose(g: GraphBuilder) -> set[Node]:
    """Returns the nodes from which a permutation can sink to a Transpose, or to a reduction that makes it moot."""
    found: set[Node] = set()
    for _, node in reversed(list(editor.walk(g))):
        result = editor.fact(g, node.results[0])
        if node.kind == "Transpose":
            found.add(node)
        elif node.kind in RULES and result.symbolic is None:
            flattens = node.kind in REDUCTIONS and sum(size != 1 for size in result.shape or ()) <= 2
            if flattens or any(user in found for name in node.results for user in editor.consumers(g, name)):
                found.add(node)
    return found


def _pending(g: GraphBuilder, name: str) -> _Pending | None:
    """Returns the stored value and the permutation of `name`, if a Transpose computes it at run time."""
    transpose = editor.producer(g, name, "Transpose")
    if transpose is None or "perm" not in transpose.settings or editor.fact(g, name).is_constant:
        return None
    stored = transpose.operands[0]
    return None if g.get_rank(stored) is None else _Pending(stored, transpose.settings["perm"])


def _simplify_transpose(g: GraphBuilder, node: Node) -> str | None:
    """Merges a Transpose with the Transpose before it, or else tries to move it up the graph."""
    if "perm" not in node.settings:
        return None
    x, perm = node.operands[0], node.settings["perm"]
    if _pending(g, x):
        return _transposed(g, x, perm)
    return _swap_factors(g, x, perm) or _hoist_above_pair(g, x, perm) or _hoist_above_scaling(g, x, perm)


def _hoist_above_pair(g: GraphBuilder, x: str, perm: Perm) -> str | None:
    """Transposes a value before it is quantised, so that the DequantizeLinear stays next to the layer that reads it."""
    steps: list[Node] = []
    for kind in ("DequantizeLinear", "Clip", "QuantizeLinear", "Clip"):
        if (step := editor.sole_producer(g, x, kind)) is not None and not step.settings.get("block_size"):
            steps.insert(0, step)
            x = step.operands[0]
        elif kind != "Clip":
            return None
    x = _hoist_above_scaling(g, x, perm) or _transposed(g, x, perm)
    for step in steps:
        axis = None if step.kind == "Clip" else channel_axis(g, step)
        (x,) = editor.repeat_node(g, step, [x, *step.operands[1:]], axis=None if axis is None else perm.index(axis))
    return x


def _swap_factors(g: GraphBuilder, x: str, perm: Perm) -> str | None:
    """Rewrites `(a @ b).T` as `b.T @ a.T` where a and b come from Transposes, which absorb the new ones."""
    product, rank = editor.sole_producer(g, x, "MatMul"), len(perm)
    if product is None or perm != (*range(rank - 2), rank - 1, rank - 2):
        return None
    if not all(editor.sole_producer(g, name, "Transpose") and g.get_rank(name) == rank for name in product.operands):
        return None
    return g.op.MatMul(*(_transposed(g, name, perm) for name in reversed(product.operands)))


def _hoist_above_scaling(g: GraphBuilder, x: str, perm: Perm) -> str | None:
    """Transposes an image before its colours are scaled, since broadcasting along a short last axis is slow."""
    shape = g.get_shape(x) or ()
    if len(shape) < 3 or perm[1] != len(shape) - 1 or not isinstance(shape[-1], int) or shape[-1] > _FEW_CHANNELS:
        return None
    steps: list[Node] = []
    while step := editor.sole_producer(g, x, "Add", "Sub", "Mul", "Div"):
        if g.get_shape(step.operands[0]) != shape or not editor.fact(g, step.operands[1]).is_constant:
            break
        steps.insert(0, step)
        x = step.operands[0]
    if all(editor.fact(g, step.operands[1]).size == 1 for step in steps):
        return None
    x = _transposed(g, x, perm)
    for step in steps:
        (x,) = editor.repeat_node(g, step, [x, _stored(g, step.operands[1], inverse(perm))])
    return x


def _transposed(g: GraphBuilder, name: str, perm: Perm) -> str:
    """Returns `name` transposed by `perm`, merged with any pending permutation. An empty `perm` changes nothing."""
    if (pending := _pending(g, name)) is not None:
        name, perm = pending.stored, tuple(pending.perm[axis] for axis in perm)
    return g.op.Transpose(name, perm=perm) if perm else name


def _sink(g: GraphBuilder, node: Node, worthwhile: bool) -> list[str] | None:
    """Rewrites `node` to work on stored values, and returns its results with the Transpose moved after them.

    Unless the node is `worthwhile`, which means that it leads to a Transpose, it is rewritten only if that is free.
    """
    names = data_operands(node)
    shapes = [g.get_shape(name) for name in names]
    if None in shapes:
        return None
    rank = max(len(shape or ()) for shape in shapes)
    candidates = {name: pending for name in names if (pending := _pending(g, name)) and len(pending.perm) == rank}
    if not candidates:
        return None

    def is_only_a_reshape(name: str) -> bool:
        return moves_only_unit_axes(g.get_shape(candidates[name].stored) or (), candidates[name].perm)

    # All operands take the layout of one leader: if possible, an operand whose Transpose really moves data.
    leader = min(candidates, key=is_only_a_reshape)
    perm = candidates[leader].perm
    if not worthwhile and node.kind not in ("Shape", "Size") and not _is_free(g, node, leader, perm):
        return None
    layout = TransposedOperands(g, node, perm, [_stored(g, name, perm) for name in names])
    outcome = RULES[node.kind](layout)
    if outcome is None:
        return None
    results, result_perm = outcome
    return [_transposed(g, name, result_perm) for name in results]


def _is_free(g: GraphBuilder, node: Node, leader: str, perm: Perm) -> bool:
    """Whether sinking through `node` adds no Transpose, even if the permutation never meets its inverse.

    Sinking in that case keeps an activation or a quantiser beside its convolution.
    """
    if (node.kind not in ELEMENTWISE and node.kind not in QUANTIZATION) or editor.consumers(g, leader) != [node]:
        return False
    if node.kind == "QuantizeLinear" and _feeds_a_layer(g, node):
        return False

    def needs_no_transpose(name: str) -> bool:
        pending = _pending(g, name)
        return editor.fact(g, name).is_constant or (pending.perm if pending else ()) == perm

    return all(needs_no_transpose(name) for name in data_operands(node) if name != leader)


def _feeds_a_layer(g: GraphBuilder, quantize: Node) -> bool:
    """Whether a layer reads the pair that starts at `quantize`. A Transpose must then not come between the two."""
    readers = (x for end in editor.consumers(g, quantize.results[0]) for x in editor.consumers(g, end.results[0]))
    return any(reader.kind in ("Conv", "ConvTranspose", "Gemm", "MatMul") for reader in readers)


def _stored(g: GraphBuilder, name: str, perm: Perm) -> str:
    """Returns the value that gives `name` when it is transposed by `perm`, or a value that broadcasts the same way."""
    fact = editor.fact(g, name)
    missing_axes = len(perm) - len(fact.shape or ())
    if missing_axes and fact.size == 1:
        return name
    if fact.array is not None and fact.array.ndim == 1:  # A bias is by far the commonest case, so add no nodes for it.
        return g.constant(fact.array.reshape([-1 if axis == len(perm) - 1 else 1 for axis in inverse(perm)]))
    if missing_axes:
        name = g.op.Unsqueeze(name, list(range(missing_axes)))
    return _transposed(g, name, inverse(perm))
