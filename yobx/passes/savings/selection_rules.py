"""The rules of the `selection` pass: what each operator needs of its operands, if only part of its result is read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from yobx._errors import UnknownDtype
from yobx.builder import editor
from yobx.builder.axes import END, reshape, size_of, vector
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, REDUCTIONS
from yobx.builder.symbols import Sizes
from yobx.passes.analysis.patterns import NoMatch, constant_axes

PRODUCTS = frozenset({"Conv", "Gemm", "MatMul"})


@dataclass(frozen=True)
class Cut:
    """A Slice of one axis."""

    start: int
    end: int
    step: int
    #: Whether it stands for the stride of a window, which fails on an empty axis as any other window would.
    is_for_convolution: bool = field(default=False, compare=False)

    @property
    def is_stride(self) -> bool:
        return (self.start, self.end) == (0, END) and self.step > 1


#: For some axes, a `Cut` or the indices of a Gather. Neither drops the axis.
Selections: TypeAlias = dict[int, Cut | tuple[int, ...]]


@dataclass(frozen=True)
class Rewrite:
    #: The selections that the new node's result has.
    result: Selections
    #: Those that it needs of its operands, by their indices.
    operands: dict[int, Selections]
    #: Adds the new node, given its operands and the selections that the first of them has.
    write: Callable[[list[Any], Selections], str]
    #: The axes along which the node can make the selection itself, unless the operand has it already.
    optional_axes: Collection[int] = ()


def rewrite_for(g: GraphBuilder, node: Node, wanted: Selections) -> Rewrite | None:
    """The rewrite has as many of the `wanted` selections as the node lets through."""
    if node.kind in _RULES and (wanted or node.kind in _SELECTING):
        with suppress(NoMatch, UnknownDtype):
            return _RULES[node.kind](_Reading(g, node, wanted))
    return None


def axes_measured(g: GraphBuilder, shape: Node) -> set[int]:
    """Returns the axes whose sizes are read through a Shape node."""
    axes = range(g.get_rank(shape.operands[0]) or 0)[shape.settings.get("start", 0) : shape.settings.get("end")]
    measured = set()
    for reader in editor.consumers(g, shape.results[0]):
        picked = g.get_constant(reader.operands[1]) if reader.kind == "Gather" else None
        if picked is None or not all(-len(axes) <= index < len(axes) for index in picked.flat):
            return set(axes)
        measured |= {axes[index] for index in picked.flat}
    return measured


@dataclass(frozen=True)
class _Reading:
    """A node, of whose result only the `wanted` selections are read."""

    g: GraphBuilder
    node: Node
    wanted: Selections

    def shape(self, index: int | None = None) -> Sizes:
        """Returns the shape of an operand, or else of the result."""
        shape = editor.fact(self.g, self.node.results[0] if index is None else self.node.operands[index]).shape
        if shape is None:
            raise NoMatch
        return shape

    def ints(self, index: int, default: Sequence[int] | None = None) -> list[int]:
        if not any(self.node.operands[index : index + 1]) and default is not None:
            return list(default)
        array = self.g.get_constant(self.node.operands[index])
        if array is None:
            raise NoMatch
        return list(array.reshape(-1).tolist())

    def through(self, sources: Mapping[int, Mapping[int, int]]) -> Rewrite:
        """For each axis that passes through the node, `sources` has the axis of each operand that it comes from."""
        result = {axis: each for axis, each in self.wanted.items() if axis in sources}
        operands: dict[int, Selections] = {}
        for axis, each in result.items():
            for index, source in sources[axis].items():
                operands.setdefault(index, {})[source] = each
        return Rewrite(result, operands, lambda new, _: editor.repeat_node(self.g, self.node, new)[0])

    def keeping(self, axes: Collection[int]) -> Rewrite:
        """These axes are those of the first operand, and the node treats each position along them alike."""
        return self.through({axis: {0: axis} for axis in axes})

    def broadcast_sources(self, axes: Collection[int]) -> dict[int, dict[int, int]]:
        """An axis passes if each operand either has its size there, or is known to be broadcast along it."""
        shape, sources = self.shape(), {}
        operands = {index: self.shape(index) for index, name in enumerate(self.node.operands) if name}
        for axis in axes:
            back = axis - len(shape)
            spanning = {index: own for index, own in operands.items() if len(own) >= -back and own[back] != 1}
            if spanning and all(own[back] == shape[axis] for own in spanning.values()):
                sources[axis] = {index: len(own) + back for index, own in spanning.items()}
        return sources


def _slice(at: _Reading) -> Rewrite:
    shape, starts = at.shape(0), at.ints(1)
    axes, steps = at.ints(3, range(len(starts))), at.ints(4, [1] * len(starts))
    own: Selections = {}
    for axis, start, end, step in zip(axes, starts, at.ints(2), steps, strict=True):
        size = shape[axis]
        cut = Cut(start, END if step > 0 and end >= (size if isinstance(size, int) else 2**31 - 1) else end, step)
        if cut != Cut(0, END, 1):
            own[axis % len(shape)] = cut
    if any(isinstance(cut, Cut) and cut.step < 0 for cut in own.values()):  # A reversal selects everything.
        return at.keeping(set(range(len(shape))) - own.keys())
    passing = {axis: each for axis, each in at.wanted.items() if axis not in own}
    return Rewrite(passing, {0: own | passing}, lambda new, _: str(new[0]))


def _gather(at: _Reading) -> Rewrite:
    shape, rank = at.shape(0), len(at.shape(1))
    axis = at.node.settings.get("axis", 0) % len(shape)
    moved = {to: to if to < axis else to + 1 - rank for to in at.wanted if not axis <= to < axis + rank}
    rewrite = at.through({to: {0: source} for to, source in moved.items()})
    count, size = editor.fact(at.g, at.node.operands[1]).size, shape[axis]
    is_fewer = count is not None and 0 < count < (size if isinstance(size, int) else 2)
    if rank > 1 or not is_fewer or at.g.get_constant(at.node.operands[1]) is None:
        return rewrite
    needed = rewrite.operands.get(0, {}) | {axis: tuple(at.ints(1))}
    return Rewrite(rewrite.result, {0: needed}, lambda new, _: str(new[0] if rank else at.g.op.Squeeze(new[0], [axis])))


def _window(at: _Reading) -> Rewrite:
    """A stride joins the node's own. Along an axis where the window is one element, any selection passes."""
    node, rank = at.node, len(at.shape(0))
    kernel = at.shape(1)[2:] if node.kind == "Conv" else node.settings["kernel_shape"]
    strides = list(node.settings.get("strides", [1] * (rank - 2)))
    pads = node.settings.get("pads", [0] * 2 * (rank - 2))
    if node.settings.get("auto_pad", "").startswith("SAME") or node.settings.get("ceil_mode"):
        return at.keeping([0])  # The padding depends on the strides.
    result: Selections = {0: at.wanted[0]} if 0 in at.wanted else {}
    needed, optional, joined = dict(result), set(), list(strides)
    for i, axis in enumerate(range(2, rank)):
        each, is_pointwise = at.wanted.get(axis), kernel[i] == 1 and not any(pads[i :: rank - 2])
        if isinstance(each, Cut) and each.is_stride:
            result[axis], joined[i] = each, strides[i] * each.step
        if is_pointwise and joined[i] > 1:
            needed[axis] = Cut(0, END, strides[i] if strides[i] > 1 else joined[i], is_for_convolution=True)
            optional.add(axis)
        elif is_pointwise and each is not None:
            result[axis] = needed[axis] = each

    def write(new: list[Any], applied: Selections) -> str:
        done = [cut.step if isinstance(cut := applied.get(a), Cut) and a in optional else 1 for a in range(2, rank)]
        left = [stride // step for stride, step in zip(joined, done, strict=True)]
        if node.kind != "Conv" and all(size == 1 for size in (*kernel, *left)) and not any(pads):
            return str(new[0])
        return editor.repeat_node(at.g, node, new, strides=left)[0]

    return Rewrite(result, {0: needed}, write, optional)


def _matmul(at: _Reading) -> Rewrite:
    left, right, rank = len(at.shape(0)), len(at.shape(1)), len(at.shape())
    if min(left, right) < 2:
        raise NoMatch
    return at.through({**at.broadcast_sources(range(rank - 2)), rank - 2: {0: left - 2}, **_columns(at, rank, right)})


def _columns(at: _Reading, rank: int, right: int) -> dict[int, dict[int, int]]:
    """Cutting a weight that something else reads would store it twice, and a quantised one must feed its product."""
    weights = at.node.operands[1]
    is_shared = editor.fact(at.g, weights).is_constant and len(editor.consumers(at.g, weights)) > 1
    return {} if is_shared or editor.producer(at.g, weights, "DequantizeLinear") else {rank - 1: {1: right - 1}}


def _gemm(at: _Reading) -> Rewrite:
    has_rows_of_bias = any(at.node.operands[2:]) and at.shape(2)[:-1] not in ((), (1,))
    return at.through({} if has_rows_of_bias else {0: {0: at.node.settings.get("transA", 0)}})


def _along_axis(at: _Reading) -> Rewrite:
    rank = len(at.shape())
    own = at.node.settings.get("axis", -1) % rank
    indices = range(len(at.node.operands))
    return at.through({axis: dict.fromkeys(indices, axis) for axis in range(rank) if axis != own})


def _layer_normalization(at: _Reading) -> Rewrite:
    rank = len(at.shape())
    rows = rank - max(len(at.shape(index)) for index, name in enumerate(at.node.operands) if index and name)
    return at.keeping(range(min(rows, at.node.settings.get("axis", -1) % rank)))


def _changing_axes(at: _Reading) -> Rewrite:
    """For a reduction, Squeeze or Unsqueeze."""
    changed = constant_axes(at.g, at.node)
    before, after = len(at.shape(0)), len(at.shape())
    old, new = ([a for a in range(rank) if a not in changed or rank < max(before, after)] for rank in (before, after))
    return at.through({to: {0: source} for source, to in zip(old, new, strict=True)})


def _reshape(at: _Reading) -> Rewrite:
    """An axis passes if the Reshape neither splits nor merges it. All dynamic sizes must be such axes."""
    before, after, product = at.shape(0), at.shape(), editor.symbols(at.g).product
    whole = {(product(before[:axis]), size): axis for axis, size in enumerate(before)}
    sources = {to: whole[key] for to, size in enumerate(after) if (key := (product(after[:to]), size)) in whole}
    if 0 in after or not all(isinstance(size, int) or to in sources for to, size in enumerate(after)):
        raise NoMatch

    def write(new: list[Any], _: Selections) -> str:
        sizes = [size_of(at.g, new[0], sources[to]) if to in sources else size for to, size in enumerate(after)]
        return reshape(at.g, new[0], vector(at.g, sizes))

    return replace(at.through({to: {0: source} for to, source in sources.items() if after[to] != 1}), write=write)


def _transpose(at: _Reading) -> Rewrite:
    perm = at.node.settings.get("perm", range(len(at.shape()))[::-1])
    return at.through({to: {0: source} for to, source in enumerate(perm)})


#: These read only part of their operand, even if all of their result is read.
_SELECTING = frozenset({"AveragePool", "Conv", "Gather", "MaxPool", "Slice"})
_RULES: dict[str, Callable[[_Reading], Rewrite]] = {
    **dict.fromkeys((*ELEMENTWISE, "PRelu"), lambda at: at.through(at.broadcast_sources(at.wanted))),
    **dict.fromkeys(("AveragePool", "Conv", "MaxPool"), _window),
    **dict.fromkeys(("Concat", "LogSoftmax", "Softmax"), _along_axis),
    **dict.fromkeys((*REDUCTIONS, "Squeeze", "Unsqueeze"), _changing_axes),
    "BatchNormalization": lambda at: at.keeping(at.wanted.keys() - {1}),
    "Gather": _gather,
    "Gemm": _gemm,
    "LayerNormalization": _layer_normalization,
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Slice": _slice,
    "Transpose": _transpose,
}
