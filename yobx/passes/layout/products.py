"""The `products` pass removes the axes of size 1 and the Transposes that einsums leave between two MatMuls.

    Squeeze(Softmax(Unsqueeze(scores) * c))    becomes   Softmax(scores * c)
    MatMul(Transpose(v), p.T)                  becomes   MatMul(p, Transpose(v).T).T
    MatMul(Transpose(k), Transpose(q)).T       becomes   MatMul(Transpose(q).T, Transpose(k).T)

`.T` swaps the last two axes, and merges with a Transpose beside it. An attention's scores then stay as they are from
one MatMul to the next, which saves copies of its largest tensor and lets the `attention` pass find it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from yobx.builder import editor
from yobx.builder.dtypes import BOOL
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE
from yobx.passes.analysis.patterns import NoMatch, constant_axes, single_use_producer, sole_data_consumer

#: The most nodes between an Unsqueeze and the Squeeze that undoes it.
_LONGEST_CHAIN = 10


def simplify_products(g: GraphBuilder) -> None:
    editor.sweep(g, _cancel_unit_axis)
    editor.remove_dead_nodes(g)
    editor.sweep(g, _cancel_transposes)


def _cancel_unit_axis(g: GraphBuilder, node: Node) -> str | None:
    if node.kind != "Squeeze" or (reader := sole_data_consumer(node)) is None:
        return None
    if reader.kind != "MatMul" and (reader.kind != "Transpose" or not sole_data_consumer(reader, "MatMul")):
        return None
    with suppress(NoMatch):
        axis, *others = constant_axes(g, node)
        if not others and (rebuild := _without_axis(g, node.operands[0], axis, _LONGEST_CHAIN)):
            return rebuild()
    return None


def _without_axis(g: GraphBuilder, name: str, axis: int, steps: int) -> Callable[[], str] | None:
    """Returns a function that computes `name` again without one axis, or None unless an Unsqueeze has added that."""
    node, rank = editor.producer(g, name), g.get_rank(name)
    if node is None or rank is None or not steps:
        return None
    if node.kind == "Unsqueeze":
        return _without_new_axis(g, node, axis)
    if sole_data_consumer(node) is None and g.get_type(name) != BOOL:  # A mask is small, and all layers share it.
        return None
    if node.kind in ELEMENTWISE:
        return _elementwise_without_axis(g, node, axis - rank, steps)
    if node.kind == "Transpose" and "perm" in node.settings:
        axis, perm = node.settings["perm"][axis], node.settings["perm"]
        settings = {"perm": [other - (other > axis) for other in perm if other != axis]}
    elif node.kind == "Softmax" and (along := node.settings.get("axis", -1) % rank) != axis:
        settings = {"axis": along - (along > axis)}
    else:
        return None
    rebuild = _without_axis(g, node.operands[0], axis, steps - 1)
    return None if rebuild is None else lambda: editor.repeat_node(g, node, [rebuild()], **settings)[0]


def _without_new_axis(g: GraphBuilder, unsqueeze: Node, axis: int) -> Callable[[], str] | None:
    x, added = unsqueeze.operands[0], constant_axes(g, unsqueeze)
    if axis not in added:
        return None
    others = [other - (other > axis) for other in added if other != axis]
    return lambda: g.op.Unsqueeze(x, others) if others else x


def _elementwise_without_axis(g: GraphBuilder, node: Node, axis: int, steps: int) -> Callable[[], str] | None:
    """`axis` counts from the end. An operand that is smaller than the result may get a Squeeze of its own."""
    plans: list[Callable[[], str]] = []
    cancels = False
    for x in node.operands:
        if x and (rank := g.get_rank(x)) is None:
            return None
        if not x or rank is None or rank < -axis:
            plans.append(partial(str, x))
        elif plan := _without_axis(g, x, rank + axis, steps - 1):
            plans.append(plan)
            cancels |= g.get_shape(x) == g.get_shape(node.results[0])
        else:
            plans.append(partial(g.op.Squeeze, x, [rank + axis]))
    return (lambda: editor.repeat_node(g, node, [plan() for plan in plans])[0]) if cancels else None


def _cancel_transposes(g: GraphBuilder, node: Node) -> str | None:
    if node.kind == "MatMul":
        first, second = _transposed_operands(g, node)
        if first and second and _swaps_last(second) and not _swaps_last(first):
            return _swapped(g, _reversed_product(g, node))
    elif node.kind == "Transpose" and "perm" in node.settings:
        product = single_use_producer(g, node.operands[0], "MatMul")
        if product and _swaps_last(node) and all(_transposed_operands(g, product)):
            return _reversed_product(g, product)
        with suppress(NoMatch):
            return _merge_after_product(g, node.operands[0], node.settings["perm"])
    return None


def _merge_after_product(g: GraphBuilder, x: str, perm: Sequence[int]) -> str | None:
    """Merges a Transpose of `x` with an earlier one of a product. An Unsqueeze between them moves to the end."""
    unsqueeze = single_use_producer(g, x, "Unsqueeze")
    x, added = (unsqueeze.operands[0], constant_axes(g, unsqueeze)) if unsqueeze else (x, [])
    earlier = single_use_producer(g, x, "Transpose")
    if earlier is None or editor.producer(g, earlier.operands[0], "MatMul") is None:
        return None
    y = _transposed(g, x, [axis - sum(new < axis for new in added) for axis in perm if axis not in added])
    return g.op.Unsqueeze(y, [perm.index(axis) for axis in added]) if added else y


def _transposed_operands(g: GraphBuilder, product: Node) -> list[Node | None]:
    """Returns the Transpose of each operand that has one, where the product is one of stacks of matrices."""
    ranks = {g.get_rank(x) or 0 for x in product.operands}
    found = [single_use_producer(g, x, "Transpose") for x in product.operands]
    return [node if node and "perm" in node.settings and min(ranks) > 2 else None for node in found]


def _swaps_last(transpose: Node) -> bool:
    *batch, rows, columns = transpose.settings["perm"] if len(transpose.settings["perm"]) > 1 else (0, 0)
    return [*batch, columns, rows] == list(range(len(batch) + 2))


def _reversed_product(g: GraphBuilder, product: Node) -> str:
    """Returns the product with its last two axes swapped."""
    return editor.repeat_node(g, product, [_swapped(g, x) for x in reversed(product.operands)])[0]


def _swapped(g: GraphBuilder, x: str) -> str:
    *batch, rows, columns = range(g.get_rank(x) or 0)
    return _transposed(g, x, [*batch, columns, rows])


def _transposed(g: GraphBuilder, x: str, perm: Sequence[int]) -> str:
    """Adds a Transpose, merged with the one that computes `x`."""
    if (earlier := editor.producer(g, x, "Transpose")) and "perm" in earlier.settings:
        x, perm = earlier.operands[0], [earlier.settings["perm"][axis] for axis in perm]
    return g.op.Transpose(x, perm=list(perm))
