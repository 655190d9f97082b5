"""Helpers for matching patterns in a graph: constant operands, single consumers, and a sweep that looks ahead."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING

#: A scale or a bias has no more elements than this.
_LONGEST_VECTOR = 1 << 17

#: The last node of a matched pattern, and a function that adds the replacement and returns its result.
Plan = tuple[Node, Callable[[], str]]

#: Moving an offset of this size, before or after scaling, costs an absolute error of at most 2e-5.
LARGEST_MOVED_OFFSET = 256


class NoMatch(Exception):
    """Raised where the graph does not match the pattern that a pass looks for."""


def sweep_ahead(g: GraphBuilder, planner: Callable[[GraphBuilder, Node], Plan | None]) -> None:
    """Runs a sweep for patterns that are recognised at an early node but replace a later one.

    `planner` returns a plan for the pattern at a node. Where there is no pattern, it returns None or raises `NoMatch`.
    The plan is carried out when the sweep reaches its last node. If two plans end at one node, the earlier plan wins.
    """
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
    """Returns `name` as float64 if it is a finite float32 constant, small enough to be a scale or a bias."""
    fact = editor.fact(g, name)
    if not fact.is_constant or fact.dtype != FLOAT32 or not 0 < (fact.size or 0) <= _LONGEST_VECTOR:
        return None
    array = fact.reader()().astype(np.float64)
    return array if np.isfinite(array).all() else None


def number(g: GraphBuilder, name: str) -> float | None:
    """Returns the value of `name` if it is a constant with one element, of any rank."""
    fact = editor.fact(g, name)
    return None if fact.array is None or fact.array.size != 1 else fact.array.item()


def uniform_value(g: GraphBuilder, name: str) -> str | None:
    """Returns the scalar that was expanded to give `name`. One Reshape or Unsqueeze may follow the Expand."""
    expand = editor.producer(g, name, "Expand", "Reshape", "Unsqueeze")
    if expand is not None and expand.kind != "Expand":
        expand = editor.producer(g, expand.operands[0], "Expand")
    return expand.operands[0] if expand is not None and g.get_rank(expand.operands[0]) == 0 else None


def is_all_zeros(g: GraphBuilder, name: str) -> bool:
    """Whether every element is known to be 0, and none to be -0.0."""
    pending, seen = [name], {name}
    while pending:
        node = editor.producer(g, current := pending.pop(), *REARRANGING, "Cast", "Concat", "ConstantOfShape")
        is_filled = node is not None and node.kind == "ConstantOfShape"
        known = np.asarray(node.settings.get("value", 0)) if node and is_filled else g.get_constant(current)
        if known is not None:
            if known.dtype.kind not in "fiub" or known.any() or np.signbit(known).any():
                return False
        elif node is None:
            return False
        else:
            sources = set(node.operands if node.kind == "Concat" else node.operands[:1]) - seen
            seen |= sources
            pending += sources
    return True


def sole_consumer(node: Node, *kinds: str) -> Node | None:
    """Returns the only node that reads the first result of `node`, if both are in the same graph.

    If `kinds` are given, the consumer must also be of one of these kinds.
    """
    return _only_consumer([use.node for use in node.outputs[0].uses()], node, kinds)


def sole_data_consumer(node: Node, *kinds: str) -> Node | None:
    """Returns what `sole_consumer` does, but ignores Shape nodes, since some patterns read their own sizes."""
    return _only_consumer([use.node for use in node.outputs[0].uses() if use.node.op_type != "Shape"], node, kinds)


def single_use_producer(g: GraphBuilder, name: str, *kinds: str) -> Node | None:
    """Returns the node that computes `name`, if it is of one of the `kinds` and has a `sole_data_consumer`."""
    node = editor.producer(g, name, *kinds)
    return node if node is not None and sole_data_consumer(node) is not None else None


def _only_consumer(consumers: Sequence[object], node: Node, kinds: Collection[str]) -> Node | None:
    if len(consumers) != 1 or not isinstance(consumer := consumers[0], Node):
        return None
    return consumer if consumer.graph is node.graph and (not kinds or consumer.kind in kinds) else None


def is_self_contained(nodes: Collection[Node], last: Node) -> bool:
    """Whether only the result of `last` is read from outside `nodes`, so that replacing `last` frees all of them."""
    return all(use.node in nodes for node in nodes if node is not last for use in node.outputs[0].uses())


def constant_axes(g: GraphBuilder, node: Node) -> list[int]:
    """Returns the axes of a reduction, Squeeze or Unsqueeze of any opset, sorted and non-negative.

    Raises `NoMatch` if the axes are computed or left out, or if a rank is unknown.
    """
    input_rank, result_rank = g.get_rank(node.operands[0]), g.get_rank(node.results[0])
    axes = g.get_constant(node.operands[1]) if any(node.operands[1:]) else np.array(node.settings.get("axes", ()))
    if axes is None or not axes.size or input_rank is None or result_rank is None:
        raise NoMatch
    return sorted({axis % max(input_rank, result_rank) for axis in axes.reshape(-1).tolist()})


def vector_along(array: np.ndarray, shape: tuple[int | str | None, ...], axes: Collection[int]) -> np.ndarray | None:
    """Returns `array` as a flat vector, with one element for each position along `axes` of `shape`.

    Returns None unless those axes have static sizes, and `array` broadcasts to `shape` and varies along no other axis.
    """
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    static = [size for size in sizes if isinstance(size, int)]
    if len(static) < len(shape) or array.ndim > len(shape):
        return None
    array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    fits = all(given in (1, size) for given, size in zip(array.shape, static, strict=True))
    return np.broadcast_to(array, static).reshape(-1) if fits else None
