"""The rules of the `layout` pass, which move a Transpose from an operator's operands to its results.

    Softmax(Transpose(x, perm), axis=a)    becomes   Transpose(Softmax(x, axis=perm[a]), perm)

As in `transposes`, x is the *stored* value and perm is the *pending* permutation. `RULES` has a rule for each operator.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from yobx.builder import editor
from yobx.builder.axes import reshape, vector
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, REDUCTIONS
from yobx.builder.symbols import Sizes, Symbols
from yobx.passes.analysis.patterns import sole_consumer
from yobx.passes.layout.quantized_weights import channel_axis

Perm: TypeAlias = tuple[int, ...]
#: What a rule returns: the stored results and the permutation that is pending on them, or None if it does not apply.
Outcome: TypeAlias = tuple[list[str], Perm] | None

QUANTIZATION = frozenset({"QuantizeLinear", "DequantizeLinear"})


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def data_operands(node: Node) -> list[str]:
    """Returns the operands that hold the node's data, as opposed to axes, sizes and the like."""
    are_all = node.kind in ("Concat", "PRelu") or node.kind in ELEMENTWISE - {"Clip"}
    return node.operands if are_all else node.operands[:1]


@dataclass
class TransposedOperands:
    """A node whose data operands equal the `stored` values transposed by `perm`.

    Axis `a` of an operand is axis `perm[a]` of its stored value.
    """

    g: GraphBuilder
    node: Node
    perm: Perm
    stored: list[str]

    def ints(self, index: int) -> list[int] | None:
        """Returns the elements of the operand at `index`, or None if it is left out or is not constant."""
        name = self.node.operands[index] if index < len(self.node.operands) else ""
        array = self.g.get_constant(name) if name else None
        return None if array is None else list(array.reshape(-1).tolist())

    def emit(self, operands: dict[int, Any] | None = None, **attributes: Any) -> list[str]:
        """Adds the node's operator on the stored values, with the given `operands` (by index) and attributes."""
        inputs = dict(enumerate(self.node.operands)) | dict(enumerate(self.stored)) | (operands or {})
        ordered = [inputs.get(index) for index in range(max(inputs) + 1)]
        return editor.repeat_node(self.g, self.node, ordered, **attributes)

    def perm_without(self, stored_axes: Sequence[int]) -> Perm:
        """Returns the permutation that is pending once these axes of the stored value are dropped."""
        return inverse(inverse([axis for axis in self.perm if axis not in stored_axes]))


def _elementwise(layout: TransposedOperands) -> Outcome:
    return layout.emit(), layout.perm


def _quantization(layout: TransposedOperands) -> Outcome:
    """Rewrites QuantizeLinear or DequantizeLinear, unless its steps are in blocks, which have axes of their own."""
    if layout.node.settings.get("block_size"):
        return None
    axis = channel_axis(layout.g, layout.node)
    return layout.emit(axis=None if axis is None else layout.perm[axis]), layout.perm


def _along_axis(layout: TransposedOperands) -> Outcome:
    """Rewrites an operator that has an `axis` attribute, and may drop that axis."""
    node = layout.node
    if node.kind == "Gather" and layout.g.get_rank(node.operands[1]) not in (0, 1):
        return None
    axis = layout.perm[node.settings.get("axis", -1 if node.kind.endswith("Softmax") else 0)]
    results = layout.emit(axis=axis)
    dropped = layout.g.get_rank(results[0]) != len(layout.perm)
    return results, layout.perm_without([axis]) if dropped else layout.perm


def _over_axes(layout: TransposedOperands) -> Outcome:
    """Rewrites an operator whose second operand lists axes, which it may drop."""
    axes = layout.ints(1)
    if not axes:
        return None
    stored_axes = sorted(layout.perm[axis] for axis in axes)
    results = layout.emit({1: stored_axes[0] if layout.node.kind == "CumSum" else stored_axes})
    dropped = layout.g.get_rank(results[0]) != len(layout.perm)
    return results, layout.perm_without(stored_axes) if dropped else layout.perm


def _unsqueeze(layout: TransposedOperands) -> Outcome:
    axes = layout.ints(1)
    if not axes:
        return None
    # `places` holds a sort key for each axis: its position in the stored value, or a fraction for a new axis.
    places: list[float] = list(layout.perm)
    rank = len(places) + len(axes)
    is_repeated = sole_consumer(layout.node, "Tile") is not None
    for axis in sorted(axis % rank for axis in axes):
        if is_repeated and axis:  # A repeated axis will merge with the axis before it, so it is stored just after that.
            place = places[axis - 1] + 1 / (9 + axis)
        else:  # It is stored just before the axis that follows it, as Conv1D's (N, 1, W, C) needs (N, C, 1, W).
            following = places[axis] if axis < len(places) else len(layout.perm)
            place = following - 1 / (2 + axis)
        places.insert(axis, place)
    perm = inverse(sorted(range(rank), key=places.__getitem__))
    return layout.emit({1: sorted(perm[axis] for axis in axes)}), perm


def _slice(layout: TransposedOperands) -> Outcome:
    count = editor.fact(layout.g, layout.node.operands[1]).size
    has_axes = any(layout.node.operands[3:4])
    axes = layout.ints(3) if has_axes or count is None else list(range(count))
    return None if axes is None else (layout.emit({3: [layout.perm[axis] for axis in axes]}), layout.perm)


def _per_axis(layout: TransposedOperands) -> Outcome:
    """Rewrites Tile, whose second operand has one number for each axis, or Pad, which has two such lists in a row."""
    if len(layout.node.operands) > 3:
        return None
    order = list(inverse(layout.perm))
    if layout.node.kind == "Pad":
        order += [axis + len(order) for axis in order]
    return layout.emit({1: layout.g.op.Gather(layout.node.operands[1], order)}), layout.perm


def _resize(layout: TransposedOperands) -> Outcome:
    """Rewrites a Resize by constant scales in the nearest mode. In other modes onnxruntime limits the resized axes."""
    node = layout.node
    if node.settings.get("mode", "nearest") != "nearest" or "axes" in node.settings or any(node.operands[1:2]):
        return None
    scales = layout.g.get_constant(node.operands[2]) if len(node.operands) == 3 else None
    if scales is None or scales[1] == 1:  # The Resize is channels-first already, which is the fast layout.
        return None
    return layout.emit({2: layout.g.op.Gather(node.operands[2], list(inverse(layout.perm)))}), layout.perm


def _shape(layout: TransposedOperands) -> Outcome:
    """Rewrites Shape or Size, on whose result no permutation is pending."""
    if layout.node.kind == "Size":
        return layout.emit(), ()
    wanted = layout.perm[layout.node.settings.get("start", 0) : layout.node.settings.get("end")]
    return [layout.g.op.Gather(layout.g.op.Shape(layout.stored[0]), list(wanted))], ()


def _reshape(layout: TransposedOperands) -> Outcome:
    """Rewrites a Reshape that splits axes, or merges axes that are adjacent in the stored value."""
    g, node = layout.g, layout.node
    before, after = (editor.fact(g, name).shape for name in (node.operands[0], node.results[0]))
    groups = None if before is None or after is None else _axis_groups(editor.symbols(g), before, after)
    if after is None or groups is None:
        return None
    # Where each group's old axes are stored. They must be in order, with only axes of size 1 between them.
    places = [[layout.perm[axis] for axis in old] for old, _ in groups]
    occupied = sorted(place for group in places for place in group)
    if any(occupied[occupied.index(group[0]) :][: len(group)] != group for group in places if group):
        return None
    # The result's axes, in the order in which they will be stored.
    order = [axis for _, (_, new) in sorted(zip(places, groups, strict=True)) for axis in new]
    sizes = []
    for axis in order:
        size = after[axis]
        if isinstance(size, str):  # A dynamic size is its group's element count over the group's other sizes.
            old, new = next(group for group in groups if axis in group[1])
            if sum(isinstance(after[other], str) for other in new) > 1:
                return None
            extent = g.op.ReduceProd(g.op.Gather(g.op.Shape(layout.stored[0]), [layout.perm[a] for a in old]))
            size = g.op.Div(extent, editor.symbols(g).product(after[other] for other in new if other != axis))
        sizes.append(size)
    return [reshape(g, layout.stored[0], vector(g, sizes))], inverse(order)


def _axis_groups(symbols: Symbols, before: Sizes, after: Sizes) -> list[tuple[list[int], list[int]]] | None:
    """Pairs the shortest runs of old axes and new axes that hold the same elements across a Reshape.

    From (b, 6, 4, 5) to (b, 2, 3, 20), the pairs are ([0], [0]), ([1], [1, 2]) and ([2, 3], [3]). Old axes of size 1
    are in no pair. Returns None if the sizes cannot be paired.
    """
    if 0 in before or 0 in after:
        return None
    unpaired = [axis for axis, size in enumerate(before) if size != 1]
    groups: list[tuple[list[int], list[int]]] = []
    old: list[int] = []
    new: list[int] = []
    for axis in range(len(after)):
        new.append(axis)
        wanted = symbols.product(after[a] for a in new)
        while symbols.quotient(symbols.product(before[a] for a in old), wanted) is None:
            if not unpaired:
                return None
            old.append(unpaired.pop(0))
        if old and symbols.product(before[a] for a in old) == wanted:
            groups.append((old, new))
            old, new = [], []
    if old or unpaired or not groups:
        return None
    groups[-1][1].extend(new)
    return groups


RULES: dict[str, Callable[[TransposedOperands], Outcome]] = {
    **dict.fromkeys((*ELEMENTWISE, "PRelu"), _elementwise),
    **dict.fromkeys(("Concat", "Split", "Softmax", "LogSoftmax", "ArgMax", "ArgMin", "Gather"), _along_axis),
    **dict.fromkeys((*REDUCTIONS, "Squeeze", "CumSum"), _over_axes),
    **dict.fromkeys(("Pad", "Tile"), _per_axis),
    **dict.fromkeys(("Shape", "Size"), _shape),
    **dict.fromkeys(QUANTIZATION, _quantization),
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Unsqueeze": _unsqueeze,
}
