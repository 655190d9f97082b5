"""The `weights` pass: constant scales and biases go into the weights that come before them, for float32.

(Conv(x, w) + b) * s + t              becomes   Conv(x, w * s, b * s + t), as for ConvTranspose, Gemm and normalisations
Reshape(MatMul(x, w)) * s + t         becomes   Reshape(MatMul(x, w * s) + t)
x * s + t, along an image's channels  becomes   BatchNormalization(x), which runs in the convolutions' layout

A chain ends before a large offset, whose digits folding would round away, and before a scale that would take the
weights out of float32's range.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import SMALL, Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.matching import NoMatch, Plan, along, coefficients, sole_consumer, sweep_ahead
from yobx.passes.offsets import LARGEST_MOVED_OFFSET

#: For each operator, the axis of its channels in its result, and in its second operand. Its third is a bias.
_AXES = {
    "BatchNormalization": (1, 0),
    "Conv": (1, 0),
    "ConvTranspose": (1, 1),
    "Gemm": (1, 1),
    "InstanceNormalization": (1, 0),
    "LayerNormalization": (-1, 0),
    "MatMul": (-1, 1),
}
_STEPS = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
#: Scaling copies a weight while it is saved, and saves next to nothing beside a product this large.
_LARGEST_SCALED = 1 << 24
#: Beyond this a product might overflow or vanish in one order and not in the other.
_LARGEST_SCALE = 2.0**40
#: Where no product comes before it, the source subtracts an offset exactly. So a smaller one already shows.
_LARGEST_EXACT_OFFSET = 16
#: With a variance of 1 less this, BatchNormalization divides by exactly 1.
_EPSILON = 2.0**-10


def fold_weights(g: GraphBuilder) -> None:
    taken: set[Node] = set()

    def plan(g: GraphBuilder, node: Node) -> Plan | None:
        if node in taken or (node.kind not in _AXES and node.kind not in _STEPS) or len(node.outputs) > 1:
            return None
        if editor.fact(g, node.results[0]).dtype != FLOAT32:
            return None
        chain, write = _into_weights(g, node) if node.kind in _AXES else _into_batch_norm(g, node)
        taken.update(chain.nodes)  # Also if the chain stays, so that no node is followed twice.
        return None if write is None else (chain.nodes[-1], write)

    sweep_ahead(g, plan)


class _Chain:
    """The nodes after `value` that scale and shift its channels, and what they come to."""

    def __init__(
        self, g: GraphBuilder, value: str, axis: int, bias: np.ndarray | float = 0, may_scale: bool = True
    ) -> None:
        shape = g.get_shape(value)
        if not shape or not isinstance(width := shape[axis], int) or not width:
            raise NoMatch
        self._g, self._value, self._axes, self._may_scale = g, value, [axis % len(shape)], may_scale
        self.scale, self.shift = np.ones(width), np.zeros(width) + bias
        self.nodes: list[Node] = []
        self.reshape: Node | None = None
        #: The largest offset that a scale came after.
        self.largest_moved_shift = 0.0

    def follow(self, node: Node | None, through_reshape: bool = False) -> None:
        while node is not None:
            if through_reshape and node.kind == "Reshape" and self.reshape is None and self._splits(node):
                self.reshape = node
            elif (step := self._step(node)) is not None:
                self.scale, self.shift = self.scale * step[0], self.shift * step[0]
                if (step[0] != 1).any():
                    self.largest_moved_shift = max(self.largest_moved_shift, np.abs(self.shift).max())
                self.shift += step[1]
            else:
                break
            self.nodes.append(node)
            self._value, node = node.results[0], sole_consumer(node)
        if self.nodes and self.nodes[-1] is self.reshape:
            self.nodes, self.reshape = self.nodes[:-1], None

    def _splits(self, reshape: Node) -> bool:
        """Whether the channels, which are last, become the last few axes."""
        shape = self._g.get_shape(reshape.results[0]) or ()
        for first in reversed(range(len(shape))):
            if not isinstance(shape[first], int):
                break
            if math.prod(size for size in shape[first:] if isinstance(size, int)) == self.scale.size:
                self._axes = list(range(first, len(shape)))
                return True
        return False

    def _step(self, node: Node) -> tuple[np.ndarray, np.ndarray] | None:
        """The scale and the shift of one node."""
        g, shape = self._g, self._g.get_shape(self._value) or ()
        if node.kind not in _STEPS or len(node.outputs) > 1 or g.get_rank(node.results[0]) != len(shape):
            return None
        is_first = node.operands[0] == self._value
        constants = [c for name in node.operands if name != self._value and (c := coefficients(g, name)) is not None]
        if len(constants) != len(node.operands) - 1:
            return None
        if node.kind == "BatchNormalization":
            scale, bias, mean, variance = constants
            variance = variance + node.settings.get("epsilon", 1e-5)
            if not is_first or self._axes != [1] or variance.min() <= 0:
                return None
            step = scale / np.sqrt(variance), bias - mean * scale / np.sqrt(variance)
            if not _is_small(mean, mean * step[0]):
                return None
        elif (c := along(constants[0], shape, self._axes)) is None:
            return None
        elif node.kind == "Div":
            # A sum over its count is often a whole number, which a later Floor or Cast needs exactly.
            if not is_first or not c.all() or (constants[0].size == 1 and abs(math.frexp(c[0])[0]) != 0.5):
                return None
            step = 1 / c, 0 * c
        else:
            sign = np.full(c.shape, -1 if node.kind == "Sub" else 1)
            step = (c, 0 * c) if node.kind == "Mul" else (abs(sign), sign * c) if is_first else (sign, c)
        sizes = np.abs(self.scale * step[0])
        is_moderate = (sizes < _LARGEST_SCALE) & ((sizes > 1 / _LARGEST_SCALE) | (sizes == 0))
        keeps_digits = _is_small(self.shift, self.shift * step[0], step[1])
        return step if is_moderate.all() and keeps_digits and (self._may_scale or (step[0] == 1).all()) else None


def _is_small(*offsets: np.ndarray) -> bool:
    return all(np.abs(offset).max() <= LARGEST_MOVED_OFFSET for offset in offsets)


def _into_weights(g: GraphBuilder, head: Node) -> tuple[_Chain, Callable[[], str] | None]:
    x, weights, *rest = head.operands
    axis, weight_axis = _AXES[head.kind]
    fact, is_product = editor.fact(g, weights), head.kind == "MatMul"
    bias = coefficients(g, rest[0]) if any(rest[:1]) else np.zeros(())
    if not fact.is_constant or bias is None or bias.ndim > 1 or not _has_plain_weights(head, len(fact.shape or ())):
        raise NoMatch
    chain = _Chain(g, head.results[0], axis, bias, _may_scale(g, head))
    chain.follow(sole_consumer(head), through_reshape=is_product)
    is_scaled = (chain.scale != 1).any()
    if len(chain.nodes) < (2 if is_product and not is_scaled else 1):
        raise NoMatch
    if is_scaled and not _stays_in_range(fact.reader()(), chain.scale):
        return chain, None
    weight_axis -= head.settings.get("transB", 0)

    def write() -> str:
        spread = [-1 if own == weight_axis else 1 for own in range(len(fact.shape or ()))]
        scaled = g.op.Mul(weights, chain.scale.astype(FLOAT32).reshape(spread)) if is_scaled else weights
        shift = chain.shift.astype(FLOAT32)
        if not is_product:
            return editor.repeat_node(g, head, [x, scaled, shift, *rest[1:]])[0]
        y = g.op.Add(g.op.MatMul(x, scaled), shift) if shift.any() else g.op.MatMul(x, scaled)
        return y if chain.reshape is None else editor.repeat_node(g, chain.reshape, [y, chain.reshape.operands[1]])[0]

    return chain, write


def _stays_in_range(weights: np.ndarray, scale: np.ndarray) -> bool:
    """Whether the largest weight neither overflows at any of the scales, nor comes near to vanishing."""
    largest = max(float(weights.max(initial=0)), -float(weights.min(initial=0))) * np.abs(scale)
    return bool(((largest < _LARGEST_SCALE**3) & ((largest > _LARGEST_SCALE**-2) | (largest == 0))).all())


def _has_plain_weights(head: Node, rank: int) -> bool:
    if head.kind == "Gemm":
        return head.settings.get("beta", 1) == 1
    return {"MatMul": rank == 2, "LayerNormalization": rank == 1 and head.settings.get("axis", -1) == -1}.get(
        head.kind, True
    )


def _may_scale(g: GraphBuilder, head: Node) -> bool:
    """Not where the weights are tied to others, since the file would then hold them twice."""
    if head.kind == "ConvTranspose" and head.settings.get("group", 1) != 1:
        return False
    pending = [head.operands[1]]
    while pending:
        fact = editor.fact(g, pending.pop())
        if (fact.size or 0) > SMALL:
            if (fact.size or 0) > _LARGEST_SCALED or len(fact.value.uses()) > 1:
                return False
            pending += filter(None, source.operands) if (source := editor.producer(g, fact.name)) else []
    return True


def _into_batch_norm(g: GraphBuilder, first: Node) -> tuple[_Chain, Callable[[], str] | None]:
    x = next((name for name in first.operands if not editor.fact(g, name).is_constant), None)
    if x is None or g.get_rank(x) != 4:
        raise NoMatch
    chain = _Chain(g, x, 1)
    chain.follow(first)
    if len(chain.nodes) < 2 or chain.largest_moved_shift > _LARGEST_EXACT_OFFSET or not np.ptp(chain.scale):
        return chain, None
    vectors = chain.scale, chain.shift, 0 * chain.scale, np.full(chain.scale.size, 1 - _EPSILON)
    return chain, lambda: g.op.BatchNormalization(x, *(v.astype(FLOAT32) for v in vectors), epsilon=_EPSILON)
