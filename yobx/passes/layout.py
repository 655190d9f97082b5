"""The `layout` pass: one forward sweep that carries each Transpose down the graph until it meets its inverse.

    Conv -> Transpose -> Relu -> Transpose -> Conv     becomes   Conv -> Relu -> Conv

A Transpose's result is a stored value with a pending permutation. A node that can work on the stored value does so,
and its own result is pending in turn. A Transpose stays only where some node needs it, once however many do.
"""

from __future__ import annotations

from collections.abc import Sequence

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, REDUCTIONS
from yobx.passes.layout_rules import RULES, Layout, Perm, data_operands, inverse
from yobx.passes.reshapes import only_moves_ones

_FEW_CHANNELS = 4


def sink_transposes(g: GraphBuilder) -> None:
    worthwhile = _nodes_that_lead_to_a_transpose(g)

    def rule(g: GraphBuilder, node: Node) -> Sequence[str] | str | None:
        if node.kind == "Transpose":
            return _compose(g, node)
        return _sink(g, node, node in worthwhile) if node.kind in RULES else None

    editor.sweep(g, rule)


def _nodes_that_lead_to_a_transpose(g: GraphBuilder) -> set[Node]:
    """The nodes from which a permutation can be carried on to a Transpose, or to where it no longer matters."""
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


def _pending(g: GraphBuilder, name: str) -> tuple[str, Perm] | None:
    transpose = editor.producer(g, name, "Transpose")
    if transpose is None or "perm" not in transpose.settings or editor.fact(g, name).is_constant:
        return None
    stored = transpose.operands[0]
    return None if g.get_rank(stored) is None else (stored, transpose.settings["perm"])


def _compose(g: GraphBuilder, node: Node) -> str | None:
    if "perm" not in node.settings:
        return None
    x, perm = node.operands[0], node.settings["perm"]
    return _transposed(g, x, perm) if _pending(g, x) else _swap_factors(g, x, perm) or _hoist(g, x, perm)


def _swap_factors(g: GraphBuilder, x: str, perm: Perm) -> str | None:
    """The transposed product of two transposed values is a product of two others."""
    product, rank = editor.sole_producer(g, x, "MatMul"), len(perm)
    if product is None or perm != (*range(rank - 2), rank - 1, rank - 2):
        return None
    if not all(editor.sole_producer(g, name, "Transpose") and g.get_rank(name) == rank for name in product.operands):
        return None
    return g.op.MatMul(*(_transposed(g, name, perm) for name in reversed(product.operands)))


def _hoist(g: GraphBuilder, x: str, perm: Perm) -> str | None:
    """Transposes an image before its colours are scaled: broadcasting along a short last axis is slow."""
    shape, steps = g.get_shape(x) or (), list[Node]()
    if len(shape) < 3 or perm[1] != len(shape) - 1 or not isinstance(shape[-1], int) or shape[-1] > _FEW_CHANNELS:
        return None
    while step := editor.sole_producer(g, x, "Add", "Sub", "Mul", "Div"):
        if g.get_shape(step.operands[0]) != shape or not editor.fact(g, step.operands[1]).is_constant:
            break
        x, steps = step.operands[0], [step, *steps]
    if all(editor.fact(g, step.operands[1]).size == 1 for step in steps):
        return None
    x = _transposed(g, x, perm)
    for step in steps:
        (x,) = editor.repeat_node(g, step, [x, _stored(g, step.operands[1], inverse(perm))])
    return x


def _transposed(g: GraphBuilder, name: str, perm: Perm) -> str:
    if (pending := _pending(g, name)) is not None:
        name, perm = pending[0], tuple(pending[1][axis] for axis in perm)
    return g.op.Transpose(name, perm=perm) if perm else name


def _sink(g: GraphBuilder, node: Node, worthwhile: bool) -> list[str] | None:
    names = data_operands(node)
    shapes = [g.get_shape(name) for name in names]
    if None in shapes:
        return None
    rank = max(len(shape or ()) for shape in shapes)
    pendings = [_pending(g, name) for name in names]
    candidates = [(name, *p) for name, p in zip(names, pendings, strict=True) if p is not None and len(p[1]) == rank]
    if not candidates:
        return None
    leader, _, perm = min(candidates, key=lambda c: only_moves_ones(g.get_shape(c[1]) or (), c[2]))
    if not worthwhile and node.kind not in ("Shape", "Size") and not _is_free(g, node, leader, perm):
        return None
    layout = Layout(g, node, perm, [_stored(g, name, perm) for name in names])
    outcome = RULES[node.kind](layout)
    if outcome is None:
        return None
    results, result_perm = outcome
    return [_transposed(g, name, result_perm) for name in results]


def _is_free(g: GraphBuilder, node: Node, leader: str, perm: Perm) -> bool:
    """Whether sinking adds no Transpose even if none is met. It keeps an activation beside its convolution."""
    if node.kind not in ELEMENTWISE or editor.consumers(g, leader) != [node]:
        return False
    others = [name for name in data_operands(node) if name != leader]
    return all(editor.fact(g, name).is_constant or (_pending(g, name) or ("", ()))[1] == perm for name in others)


def _stored(g: GraphBuilder, name: str, perm: Perm) -> str:
    """The value that gives `name` when it is transposed by `perm`, or one that broadcasts like it."""
    fact = editor.fact(g, name)
    missing = len(perm) - len(fact.shape or ())
    if missing and fact.size == 1:
        return name
    if fact.array is not None and fact.array.ndim == 1:  # A bias: by far the commonest case, so spare it the nodes.
        return g.constant(fact.array.reshape([-1 if axis == len(perm) - 1 else 1 for axis in inverse(perm)]))
    return _transposed(g, g.op.Unsqueeze(name, list(range(missing))) if missing else name, inverse(perm))
