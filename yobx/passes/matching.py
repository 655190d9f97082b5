"""Small questions that several passes ask of a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder

#: A scale or a bias has no more elements than this.
_LONGEST_VECTOR = 1 << 17

#: The last node of a pattern, and what writes its replacement.
Plan = tuple[Node, Callable[[], str]]


class NoMatch(Exception):
    """The graph is not what a pass looks for."""


def sweep_ahead(g: GraphBuilder, planner: Callable[[GraphBuilder, Node], Plan | None]) -> None:
    """A sweep for patterns that are found from an early node, and replace a later one."""
    planned: dict[Node, Callable[[], str]] = {}

    def rule(g: GraphBuilder, node: Node) -> str | None:
        try:
            plan = None if node in planned else planner(g, node)
        except NoMatch:
            return None
        if plan is not None:
            planned.setdefault(*plan)
        return planned.pop(node)() if node in planned else None

    editor.sweep(g, rule)


def coefficients(g: GraphBuilder, name: str) -> np.ndarray | None:
    """A finite float32 constant that is small enough to be a scale or a bias, as float64."""
    fact = editor.fact(g, name)
    if not fact.is_constant or fact.dtype != FLOAT32 or not 0 < (fact.size or 0) <= _LONGEST_VECTOR:
        return None
    array = fact.reader()().astype(np.float64)
    return array if np.isfinite(array).all() else None


def number(g: GraphBuilder, name: str) -> float | None:
    """A constant of one element."""
    fact = editor.fact(g, name)
    return None if fact.array is None or fact.array.size != 1 else fact.array.item()


def uniform_value(g: GraphBuilder, name: str) -> str | None:
    """The scalar that a tensor was filled with, perhaps in another shape."""
    expand = editor.producer(g, name, "Expand", "Reshape", "Unsqueeze")
    if expand is not None and expand.kind != "Expand":
        expand = editor.producer(g, expand.operands[0], "Expand")
    return expand.operands[0] if expand is not None and g.get_rank(expand.operands[0]) == 0 else None


def sole_consumer(node: Node, *kinds: str) -> Node | None:
    """The one node that reads the node's result, if it stands in the same graph; with `kinds`, only one of those."""
    return _only([use.node for use in node.outputs[0].uses()], node, kinds)


def sole_reader(node: Node, *kinds: str) -> Node | None:
    """As `sole_consumer`, for patterns that read their own sizes: a Shape does not count."""
    return _only([use.node for use in node.outputs[0].uses() if use.node.op_type != "Shape"], node, kinds)


def private_producer(g: GraphBuilder, name: str, *kinds: str) -> Node | None:
    """The node that computes `name`, if that has a sole reader."""
    node = editor.producer(g, name, *kinds)
    return node if node is not None and sole_reader(node) is not None else None


def _only(readers: Sequence[object], node: Node, kinds: Collection[str]) -> Node | None:
    if len(readers) != 1 or not isinstance(reader := readers[0], Node):
        return None
    return reader if reader.graph is node.graph and (not kinds or reader.kind in kinds) else None


def is_closed(nodes: Collection[Node], last: Node) -> bool:
    """Whether only the result of `last` is read from outside, so that replacing it frees all of them."""
    return all(use.node in nodes for node in nodes if node is not last for use in node.outputs[0].uses())


def constant_axes(g: GraphBuilder, node: Node) -> list[int]:
    """The axes of a reduction, Squeeze or Unsqueeze in any opset, sorted and counted from the front."""
    ranks = [g.get_rank(name) for name in (node.operands[0], node.results[0])]
    axes = g.get_constant(node.operands[1]) if any(node.operands[1:]) else np.array(node.settings.get("axes", ()))
    if axes is None or not axes.size or ranks[0] is None or ranks[1] is None:
        raise NoMatch
    return sorted({axis % max(ranks[0], ranks[1]) for axis in axes.reshape(-1).tolist()})


def aligned(array: np.ndarray, rank: int) -> np.ndarray:
    """With the leading axes that broadcasting would add."""
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def along(array: np.ndarray, shape: tuple[int | str | None, ...], axes: Collection[int]) -> np.ndarray | None:
    """A constant that broadcasts to `shape` and varies only along these static axes, as a full vector."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    static = [size for size in sizes if isinstance(size, int)]
    if len(static) < len(shape) or array.ndim > len(shape):
        return None
    array = aligned(array, len(shape))
    fits = all(own in (1, size) for own, size in zip(array.shape, static, strict=True))
    return np.broadcast_to(array, static).reshape(-1) if fits else None
