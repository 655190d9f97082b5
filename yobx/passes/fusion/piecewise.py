"""The first step of the `activations` pass, for the activations that choose between pieces.

    Min(Relu(x), 6), or Min(Max(x, low), high)             becomes   Clip(x, low, high)
    Where(x > high, high, Where(x < low, low, x))          becomes   Clip(x, low, high)
    Where(x >= 0, x, alpha * x)                            becomes   LeakyRelu(x, alpha)
    gamma * Elu(x, alpha)                                  becomes   Selu(x, alpha, gamma)

The bounds and factors must be finite numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, number, single_use_producer
from yobx.passes.fusion.floats import has_fused_dtype


def fuse_piecewise(g: GraphBuilder, node: Node) -> str | None:
    """This is a rule for `editor.sweep`."""
    if node.kind in _MATCHERS and has_fused_dtype(g, node.results[0]):
        for match in _MATCHERS[node.kind]:
            with suppress(NoMatch):
                return match(g, node)
    return None


def _scalar(g: GraphBuilder, name: str) -> float:
    value = number(g, name) if g.get_rank(name) == 0 else None
    if value is None or not math.isfinite(value):
        raise NoMatch
    return value


def _with_scalar(g: GraphBuilder, node: Node | None) -> tuple[str, float]:
    """Returns the two operands of a commutative node: a tensor and a number."""
    if node is None or len(node.operands) != 2:
        raise NoMatch
    x, other = node.operands[::-1] if editor.fact(g, node.operands[0]).is_constant else node.operands
    return x, _scalar(g, other)


def _clip(g: GraphBuilder, x: str, low: float, high: float) -> str:
    if low > high:
        raise NoMatch
    return g.op.Clip(x, low, high)


def _min_of_max(g: GraphBuilder, node: Node) -> str:
    raised, high = _with_scalar(g, node)
    if relu := single_use_producer(g, raised, "Relu"):
        return _clip(g, relu.operands[0], 0, high)
    return _clip(g, *_with_scalar(g, single_use_producer(g, raised, "Max")), high)


def _test(g: GraphBuilder, condition: str, *kinds: str) -> tuple[str, float]:
    """Returns the tensor and the number that a condition compares."""
    if (test := editor.producer(g, condition, *kinds)) is None:
        raise NoMatch
    return test.operands[0], _scalar(g, test.operands[1])


def _two_limits(g: GraphBuilder, node: Node) -> str:
    x, high = _test(g, node.operands[0], "Greater")
    inner = single_use_producer(g, node.operands[2], "Where")
    if inner is None or inner.operands[2] != x or _scalar(g, node.operands[1]) != high:
        raise NoMatch
    low = _scalar(g, inner.operands[1])
    if _test(g, inner.operands[0], "Less") != (x, low):
        raise NoMatch
    return _clip(g, x, low, high)


def _leaky_relu(g: GraphBuilder, node: Node) -> str:
    condition, x, otherwise = node.operands
    scaled, alpha = _with_scalar(g, single_use_producer(g, otherwise, "Mul"))
    if scaled != x or _test(g, condition, "GreaterOrEqual", "Greater") != (x, 0) or alpha <= 0:
        raise NoMatch
    return g.op.LeakyRelu(x, alpha=alpha)


def _selu(g: GraphBuilder, node: Node) -> str:
    y, gamma = _with_scalar(g, node)
    if (elu := single_use_producer(g, y, "Elu")) is None or gamma <= 0:
        raise NoMatch
    return g.op.Selu(elu.operands[0], alpha=elu.settings.get("alpha", 1.0), gamma=gamma)


_MATCHERS: dict[str, list[Callable[[GraphBuilder, Node], str]]] = {
    "Min": [_min_of_max],
    "Where": [_two_limits, _leaky_relu],
    "Mul": [_selu],
}
