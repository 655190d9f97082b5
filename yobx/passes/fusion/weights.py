"""The `weights` pass folds constant scales and biases into the weights before them, so that they cost nothing to run.

    (Conv(x, w) + b) * s + t                becomes   Conv(x, w * s, b * s + t)
    Reshape(MatMul(x, w)) * s + t           becomes   Reshape(MatMul(x, w * s) + t)
    x * s + t, along an image's channels    becomes   BatchNormalization(x), which runs in the convolutions' layout

The values must be float32 or float16. ConvTranspose, Gemm and the normalisations are treated like Conv. Folding stops
before a large offset, which would round away digits, and before a scale that would take the weights out of range.

A float16 model may scale and shift in float32, between two Casts, and those fold too. Its weights are scaled in float32
and rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.facts import Node, Variable
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import SMALL_CONSTANT_SIZE
from yobx.builder.variables import bias_beside
from yobx.passes.analysis.patterns import (
    LARGEST_MOVED_OFFSET,
    NoMatch,
    Plan,
    sole_consumer,
    sweep_ahead,
    vector_along,
)
from yobx.passes.cleanup import rounding
from yobx.passes.cleanup.narrowing import is_cast, narrow_islands
from yobx.passes.fusion.floats import float_coefficients, has_fused_dtype
from yobx.passes.fusion.naming import fused_name, scale_variable, shift_variable
from yobx.passes.layout.quantized_weights import quantized_weight

#: The channel axis of each operator's result, and that of its weights. The weights are operand 1 and the bias is 2.
_CHANNEL_AXES = {
    "BatchNormalization": (1, 0),
    "Conv": (1, 0),
    "ConvTranspose": (1, 1),
    "Gemm": (1, 1),
    "InstanceNormalization": (1, 0),
    "LayerNormalization": (-1, 0),
    "MatMul": (-1, 1),
}
_STEP_KINDS = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
#: Weights with more elements are not scaled. That would copy them while saving, for a negligible gain in speed.
_MOST_SCALED_WEIGHTS = 1 << 24
#: Beyond this scale, a product might overflow or underflow in one order of multiplication and not in the other.
_LARGEST_SCALE = 2.0**40
#: The limit for an offset with no product before it. The source subtracts such an offset exactly, so the error of
#: moving it shows at a smaller size than `LARGEST_MOVED_OFFSET`.
_LARGEST_EXACT_OFFSET = 16
#: With this epsilon and a variance of `1 - _EPSILON`, BatchNormalization divides by exactly 1.
_EPSILON = 2.0**-10

#: The scale and the shift of one node, each with an element for every channel.
_Step = tuple[np.ndarray, np.ndarray]


def fold_weights(g: GraphBuilder, writes_batch_norm: bool = True) -> None:
    taken: set[Node] = set()

    def plan(g: GraphBuilder, node: Node) -> Plan | None:
        may_start = node.kind in _CHANNEL_AXES or node.kind in _STEP_KINDS or is_cast(g, node, FLOAT16, FLOAT32)
        if node in taken or not may_start or len(node.outputs) > 1:
            return None
        if not has_fused_dtype(g, node.results[0]) or not (writes_batch_norm or node.kind in _CHANNEL_AXES):
            return None
        chain, write = _into_weights(g, node) if node.kind in _CHANNEL_AXES else _into_batch_norm(g, node)
        taken.update(chain.nodes)  # Even if the chain is not folded, so that no node is followed twice.
        return None if write is None else (chain.nodes[-1], write)

    sweep_ahead(g, plan)
    narrow_islands(g, rounds_batch_norms=True)


class _Chain:
    """A run of nodes after `value` that scale and shift its channels, with their combined `scale` and `shift`.

    `axis` is the channel axis, and `bias` is the shift to start from. Without `may_scale`, the run takes only shifts.
    """

    def __init__(
        self, g: GraphBuilder, value: str, axis: int, bias: np.ndarray | float = 0, may_scale: bool = True
    ) -> None:
        shape = g.get_shape(value)
        if not shape or not isinstance(width := shape[axis], int) or not width:
            raise NoMatch
        self._g = g
        self._may_scale = may_scale
        #: The dtype of `value`, and so of the chain's result.
        self.dtype = g.get_type(value)
        #: The value at the end of the chain so far, and the axes that hold its channels.
        self._value = value
        self._axes = [axis % len(shape)]
        self.scale, self.shift = np.ones(width), np.zeros(width) + bias
        self.nodes: list[Node] = []
        #: The Reshape inside the chain that splits the channels into several axes, if there is one.
        self.reshape: Node | None = None
        #: The largest shift that folding moves past a later scale, measured after that scale.
        self.largest_moved_shift = 0.0

    def follow(self, node: Node | None, through_reshape: bool = False) -> None:
        """Extends the chain from `node` for as long as it can. With `through_reshape`, it may cross one Reshape."""
        kept = 0, self.scale, self.shift
        while node is not None:
            if through_reshape and node.kind == "Reshape" and self.reshape is None and self._split_channels(node):
                self.reshape = node
            elif (step := self._step(node)) is not None:
                scale, shift = step
                self.scale, self.shift = self.scale * scale, self.shift * scale
                if (scale != 1).any():
                    self.largest_moved_shift = max(self.largest_moved_shift, np.abs(self.shift).max())
                self.shift += shift
            elif not self._is_inner_cast(node):
                break
            self.nodes.append(node)
            self._value = node.results[0]
            if node is not self.reshape and self._g.get_type(self._value) == self.dtype:
                kept = len(self.nodes), self.scale, self.shift
            node = sole_consumer(node)
        # The chain ends neither on its Reshape, nor between a Cast and the Cast back.
        length, self.scale, self.shift = kept
        del self.nodes[length:]
        self.reshape = self.reshape if self.reshape in self.nodes else None

    @property
    def steps(self) -> list[Node]:
        """The nodes that scale or shift."""
        return [node for node in self.nodes if node.kind in _STEP_KINDS]

    def _is_inner_cast(self, node: Node) -> bool:
        """Whether the node takes a float16 chain to float32 or back."""
        g = self._g
        return self.dtype == FLOAT16 and (is_cast(g, node, FLOAT16, FLOAT32) or is_cast(g, node, FLOAT32, FLOAT16))

    def _split_channels(self, reshape: Node) -> bool:
        """Whether `reshape` turns the channels, which are last, into its last few axes. If so, records those axes."""
        shape = self._g.get_shape(reshape.results[0]) or ()
        for first in reversed(range(len(shape))):
            if not isinstance(shape[first], int):
                break
            if math.prod(size for size in shape[first:] if isinstance(size, int)) == self.scale.size:
                self._axes = list(range(first, len(shape)))
                return True
        return False

    def _step(self, node: Node) -> _Step | None:
        """Returns the scale and the shift that `node` applies to each channel, or None if it cannot join the chain."""
        g, shape = self._g, self._g.get_shape(self._value) or ()
        if node.kind not in _STEP_KINDS or len(node.outputs) > 1 or g.get_rank(node.results[0]) != len(shape):
            return None
        others = (name for name in node.operands if name != self._value)
        constants = [c for name in others if (c := float_coefficients(g, name)) is not None]
        if len(constants) != len(node.operands) - 1:
            return None
        if node.kind == "BatchNormalization":
            step = self._batch_norm_step(node, *constants)
        else:
            step = self._arithmetic_step(node, constants[0], shape)
        return step if step is not None and self._is_safe(*step) else None

    def _batch_norm_step(
        self, node: Node, scale: np.ndarray, bias: np.ndarray, mean: np.ndarray, variance: np.ndarray
    ) -> _Step | None:
        variance = variance + node.settings.get("epsilon", 1e-5)
        if node.operands[0] != self._value or self._axes != [1] or variance.min() <= 0:
            return None
        factor = scale / np.sqrt(variance)
        shift = bias - mean * scale / np.sqrt(variance)
        return (factor, shift) if _is_small(mean) and self._may_move(mean * factor) else None

    def _arithmetic_step(self, node: Node, constant: np.ndarray, shape: tuple[int | str | None, ...]) -> _Step | None:
        c = vector_along(constant, shape, self._axes)
        if c is None:
            return None
        is_value_first = node.operands[0] == self._value
        if node.kind == "Mul":
            return c, 0 * c
        if node.kind == "Div":
            # A sum divided by its count is often a whole number, which a later Floor or Cast needs exactly. So a scalar
            # divisor is folded only if it is a power of two, whose reciprocal is exact.
            is_inexact_scalar = constant.size == 1 and abs(math.frexp(c[0])[0]) != 0.5
            return (1 / c, 0 * c) if is_value_first and c.all() and not is_inexact_scalar else None
        ones = np.ones(c.shape)
        if node.kind == "Add":
            return ones, c
        return (ones, -c) if is_value_first else (-ones, c)

    def _is_safe(self, scale: np.ndarray, shift: np.ndarray) -> bool:
        """Whether one more step is allowed, keeps the combined scale moderate, and moves only small offsets."""
        if not self._may_scale and (scale != 1).any():
            return False
        magnitudes = np.abs(self.scale * scale)
        is_moderate = (magnitudes < _LARGEST_SCALE) & ((magnitudes > 1 / _LARGEST_SCALE) | (magnitudes == 0))
        if (magnitudes != 1).any() and not self._may_move(self.shift * scale, shift):
            return False
        return bool(is_moderate.all()) and _is_small(self.shift, self.shift * scale, shift)

    def _may_move(self, *offsets: np.ndarray) -> bool:
        """Whether these offsets, which are measured after a scale, may be applied after it."""
        limit = rounding.LARGEST_ROUNDED_OFFSET if self.dtype == FLOAT16 else LARGEST_MOVED_OFFSET
        return all(np.abs(offset).max() <= limit for offset in offsets)


def _is_small(*offsets: np.ndarray) -> bool:
    return all(np.abs(offset).max() <= LARGEST_MOVED_OFFSET for offset in offsets)


def _into_weights(g: GraphBuilder, head: Node, may_scale: bool = True) -> tuple[_Chain, Callable[[], str] | None]:
    """Returns the chain after `head`, and a function that adds `head` with the chain folded into its weights.

    The function is None if the scaled weights would be out of range.
    """
    x, weights, *rest = head.operands
    axis, weight_axis = _CHANNEL_AXES[head.kind]
    fact = editor.fact(g, weights)
    is_matmul = head.kind == "MatMul"
    bias = float_coefficients(g, rest[0]) if any(rest[:1]) else np.zeros(())
    # A convolution with quantised weights takes a bias, and no scale.
    is_stored = fact.is_constant or (head.kind.startswith("Conv") and quantized_weight(g, weights) is not None)
    if not is_stored or bias is None or bias.ndim > 1 or not _has_plain_weights(head, len(fact.shape or ())):
        raise NoMatch
    chain = _Chain(g, head.results[0], axis, bias, may_scale and fact.is_constant and _may_scale(g, head))
    chain.follow(sole_consumer(head), through_reshape=is_matmul)
    is_scaled = (chain.scale != 1).any()
    fewest_nodes = 2 if is_matmul and not is_scaled else 1  # A MatMul has no bias, so one Add stays in any case.
    if not chain.steps or len(chain.nodes) < fewest_nodes:
        raise NoMatch
    weight_axis -= head.settings.get("transB", 0)
    if is_scaled and chain.dtype == FLOAT16 and not _keeps_its_digits(fact.reader()(), weight_axis, chain):
        return _into_weights(g, head, may_scale=False)
    if is_scaled and not _stays_in_range(fact.reader()(), chain.scale):
        return chain, None

    def write() -> str:
        scale_shape = [-1 if index == weight_axis else 1 for index in range(len(fact.shape or ()))]
        scaled = _scaled(g, weights, chain.scale.reshape(scale_shape), chain) if is_scaled else weights
        shift = editor.weight(g, chain.shift.astype(chain.dtype), _bias_variable(g, head, chain))
        if not is_matmul:
            return editor.repeat_node(g, head, [x, scaled, shift, *rest[1:]])[0]
        (y,) = editor.repeat_node(g, head, [x, scaled])
        y = g.op.Add(y, shift) if chain.shift.astype(chain.dtype).any() else y
        return y if chain.reshape is None else editor.repeat_node(g, chain.reshape, [y, chain.reshape.operands[1]])[0]

    return chain, write


def _scaled(g: GraphBuilder, weights: str, scale: np.ndarray, chain: _Chain) -> str:
    """Adds `weights * scale`. In float32 the product is deferred until the file is written."""
    if chain.dtype == FLOAT32:
        return g.op.Mul(weights, editor.weight(g, scale.astype(FLOAT32), scale_variable(g, chain.nodes)))
    # A deferred product would round the scale first, or need a Cast that the file keeps, since it doubles the weights.
    fact = editor.fact(g, weights)
    product = (fact.reader()() * scale.astype(FLOAT32)).astype(FLOAT16)
    return editor.weight(g, product, fact.variable and fact.variable.after_arithmetic())


def _bias_variable(g: GraphBuilder, head: Node, chain: _Chain) -> Variable | None:
    """Returns the variable that the folded bias is named after, which belongs to the layer of `head` if it can."""
    _, weights, *rest = head.operands
    if any(rest[:1]) and (own := editor.fact(g, rest[0]).variable):
        return own
    first = chain.steps[0]
    if first.kind == "Add" and (own := shift_variable(g, [first])):
        return own
    variable = editor.fact(g, weights).variable
    return bias_beside(variable) if variable else shift_variable(g, chain.nodes)


def _stays_in_range(weights: np.ndarray, scale: np.ndarray) -> bool:
    """Whether the largest weight neither overflows at any of the scales, nor comes near to underflowing."""
    largest = max(float(weights.max(initial=0)), -float(weights.min(initial=0))) * np.abs(scale)
    return bool(((largest < _LARGEST_SCALE**3) & ((largest > _LARGEST_SCALE**-2) | (largest == 0))).all())


def _keeps_its_digits(weights: np.ndarray, axis: int, chain: _Chain) -> bool:
    """Whether float16 weights, with their channels along `axis`, may be scaled: none overflows, and few underflow.

    Trained weights always include some near 0. So a channel only has to keep its typical weight normal, which makes
    the error of the subnormal ones no larger than the rounding of the others.
    """
    magnitudes = np.abs(np.moveaxis(weights, axis, 0)).reshape(chain.scale.size, -1).astype(FLOAT32)
    scale, counts = np.abs(chain.scale), np.count_nonzero(magnitudes, 1)
    is_normal = magnitudes * scale[:, None].astype(FLOAT32) >= rounding.SMALLEST_NORMAL
    is_mostly_normal = (2 * is_normal.sum(1) >= counts) | (scale >= 1)
    # Training leaves some channels with a scale so small that no input shows in their result.
    is_dead = magnitudes.sum(1) * scale * rounding.LARGEST <= np.abs(chain.shift) * np.finfo(FLOAT16).eps
    return bool(((magnitudes.max(1, initial=0) * scale <= rounding.LARGEST) & (is_mostly_normal | is_dead)).all())


def _has_plain_weights(head: Node, rank: int) -> bool:
    """Whether the weights of `head`, which have this rank, and its bias work per channel as `_CHANNEL_AXES` assumes."""
    if head.kind == "Gemm":
        return head.settings.get("beta", 1) == 1
    if head.kind == "MatMul":
        return rank == 2
    if head.kind == "LayerNormalization":
        return rank == 1 and head.settings.get("axis", -1) == -1
    return True


def _may_scale(g: GraphBuilder, head: Node) -> bool:
    """Whether the weights of `head` may be scaled.

    Large weights must not be shared with another node, directly or through the values that they are computed from,
    since the file would then hold them twice. The weights of a grouped ConvTranspose have no axis of output channels.
    """
    if head.kind == "ConvTranspose" and head.settings.get("group", 1) != 1:
        return False
    pending = [head.operands[1]]
    while pending:
        fact = editor.fact(g, pending.pop())
        if (fact.size or 0) > SMALL_CONSTANT_SIZE:
            if (fact.size or 0) > _MOST_SCALED_WEIGHTS or len(fact.value.uses()) > 1:
                return False
            if source := editor.producer(g, fact.name):
                pending += [name for name in source.operands if name]
    return True


def _into_batch_norm(g: GraphBuilder, first: Node) -> tuple[_Chain, Callable[[], str] | None]:
    """Returns the chain that starts at `first`, and a function that adds one BatchNormalization in its place.

    The function is None if the chain is a single node, moves a large offset, or scales all channels alike.
    """
    x = next((name for name in first.operands if not editor.fact(g, name).is_constant), None)
    if x is None or g.get_rank(x) != 4:
        raise NoMatch
    chain = _Chain(g, x, 1)
    chain.follow(first)
    if not chain.steps:
        raise NoMatch
    if len(chain.nodes) < 2 or chain.largest_moved_shift > _LARGEST_EXACT_OFFSET or not np.ptp(chain.scale):
        return chain, None
    if sole_consumer(chain.nodes[-1], "Floor", "Round"):  # Other last bits would move a tie by a whole step.
        return chain, None
    if chain.dtype == FLOAT16 and not (rounding.fits_as_scale(chain.scale) and rounding.fits_as_offset(chain.shift)):
        return chain, None

    def write() -> str:
        scale = editor.weight(g, chain.scale.astype(chain.dtype), scale_variable(g, chain.nodes))
        shift = editor.weight(g, chain.shift.astype(chain.dtype), shift_variable(g, chain.nodes))
        mean, variance = (0 * chain.scale).astype(chain.dtype), np.full(chain.scale.size, 1 - _EPSILON, chain.dtype)
        name = fused_name(chain.steps[0], "BatchNormalization")
        return g.op.BatchNormalization(x, scale, shift, mean, variance, epsilon=_EPSILON, name=name)

    return chain, write
