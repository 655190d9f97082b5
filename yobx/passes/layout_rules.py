"""How each operator is written for operands that are stored in another order of axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.axes import reshape, vector
from yobx.builder.schemas import ELEMENTWISE, REDUCTIONS
from yobx.builder.symbols import Sizes, Symbols
from yobx.passes.matching import sole_consumer

Perm: TypeAlias = tuple[int, ...]
#: The stored results, and the permutation that is pending on them. None where the rule does not apply.
Outcome: TypeAlias = tuple[list[str], Perm] | None


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def data_operands(node: Node) -> list[str]:
    """The operands that have the layout, as opposed to axes, sizes and the like."""
    return node.operands if node.kind == "Concat" or node.kind in ELEMENTWISE - {"Clip"} else node.operands[:1]


@dataclass
class Layout:
    """A node whose data operands are `stored`, transposed by `perm`: its axis `a` is their axis `perm[a]`."""

    g: GraphBuilder
    node: Node
    perm: Perm
    stored: list[str]

    def ints(self, index: int) -> list[int] | None:
        """A constant operand; None if it is left out or computed."""
        name = "".join(self.node.operands[index : index + 1])
        array = self.g.get_constant(name) if name else None
        return None if array is None else list(array.reshape(-1).tolist())

    def emit(self, operands: dict[int, Any] | None = None, **attributes: Any) -> list[str]:
        """The same operator on the stored values, with some operands and attributes replaced."""
        inputs = dict(enumerate(self.node.operands)) | dict(enumerate(self.stored)) | (operands or {})
        ordered = [inputs.get(index) for index in range(max(inputs) + 1)]
        return editor.repeat_node(self.g, self.node, ordered, **attributes)

    def without(self, stored_axes: Sequence[int]) -> Perm:
        """The pending permutation once these axes are gone."""
        return inverse(inverse([axis for axis in self.perm if axis not in stored_axes]))


def _elementwise(layout: Layout) -> Outcome:
    return layout.emit(), layout.perm


def _along_axis(layout: Layout) -> Outcome:
    node = layout.node
    if node.kind == "Gather" and layout.g.get_rank(node.operands[1]) not in (0, 1):
        return None
    axis = layout.perm[node.settings.get("axis", -1 if node.kind.endswith("Softmax") else 0)]
    results = layout.emit(axis=axis)
    dropped = layout.g.get_rank(results[0]) != len(layout.perm)
    return results, layout.without([axis]) if dropped else layout.perm


def _over_axes(layout: Layout) -> Outcome:
    """Operators whose second operand lists axes, which they may drop."""
    axes = layout.ints(1)
    if not axes:
        return None
    stored_axes = sorted(layout.perm[axis] for axis in axes)
    results = layout.emit({1: stored_axes[0] if layout.node.kind == "CumSum" else stored_axes})
    dropped = layout.g.get_rank(results[0]) != len(layout.perm)
    return results, layout.without(stored_axes) if dropped else layout.perm


def _unsqueeze(layout: Layout) -> Outcome:
    axes = layout.ints(1)
    if not axes:
        return None
    # Each new axis is stored just before the axis that follows it, as Conv1D's (N, 1, W, C) wants (N, C, 1, W).
    places: list[float] = list(layout.perm)
    rank = len(places) + len(axes)
    is_repeated = sole_consumer(layout.node, "Tile") is not None  # Then it will merge with the axis before.
    for axis in sorted(axis % rank for axis in axes):
        following = places[axis] if axis < len(places) else len(layout.perm)
        places.insert(axis, places[axis - 1] + 1 / (9 + axis) if is_repeated and axis else following - 1 / (2 + axis))
    perm = inverse(sorted(range(rank), key=places.__getitem__))
    return layout.emit({1: sorted(perm[axis] for axis in axes)}), perm


def _slice(layout: Layout) -> Outcome:
    count = editor.fact(layout.g, layout.node.operands[1]).size
    has_axes = any(layout.node.operands[3:4])
    axes = layout.ints(3) if has_axes or count is None else list(range(count))
    return None if axes is None else (layout.emit({3: [layout.perm[axis] for axis in axes]}), layout.perm)


def _per_axis(layout: Layout) -> Outcome:
    """Tile has one number per axis, and Pad two runs of them."""
    if len(layout.node.operands) > 3:
        return None
    order = list(inverse(layout.perm))
    if layout.node.kind == "Pad":
        order += [axis + len(order) for axis in order]
    return layout.emit({1: layout.g.op.Gather(layout.node.operands[1], order)}), layout.perm


def _resize(layout: Layout) -> Outcome:
    """Only the nearest mode takes any axes, in onnxruntime."""
    node = layout.node
    if node.settings.get("mode", "nearest") != "nearest" or "axes" in node.settings or any(node.operands[1:2]):
        return None
    last = len(node.operands) - 1
    scales = layout.g.get_constant(node.operands[last]) if last == 2 else None
    if scales is None or scales[1] == 1:  # It is channels-first already, which is the fast way.
        return None
    return layout.emit({last: layout.g.op.Gather(node.operands[last], list(inverse(layout.perm)))}), layout.perm


def _shape(layout: Layout) -> Outcome:
    if layout.node.kind == "Size":
        return layout.emit(), ()
    wanted = layout.perm[layout.node.settings.get("start", 0) : layout.node.settings.get("end")]
    return [layout.g.op.Gather(layout.g.op.Shape(layout.stored[0]), list(wanted))], ()


def _reshape(layout: Layout) -> Outcome:
    """A Reshape that splits axes, or merges axes that are stored side by side, keeps the layout."""
    g, node = layout.g, layout.node
    before, after = (editor.fact(g, name).shape for name in (node.operands[0], node.results[0]))
    groups = None if before is None or after is None else _axis_groups(editor.symbols(g), before, after)
    if after is None or groups is None:
        return None
    places = [[layout.perm[axis] for axis in old] for old, _ in groups]
    kept = sorted(place for group in places for place in group)
    if any(kept[kept.index(group[0]) :][: len(group)] != group for group in places if group):
        return None
    order = [axis for _, (_, new) in sorted(zip(places, groups, strict=True)) for axis in new]
    sizes = []
    for axis in order:
        size = after[axis]
        if isinstance(size, str):
            old, new = next(group for group in groups if axis in group[1])
            if sum(isinstance(after[other], str) for other in new) > 1:
                return None
            extent = g.op.ReduceProd(g.op.Gather(g.op.Shape(layout.stored[0]), [layout.perm[a] for a in old]))
            size = g.op.Div(extent, editor.symbols(g).product(after[other] for other in new if other != axis))
        sizes.append(size)
    return [reshape(g, layout.stored[0], vector(g, sizes))], inverse(order)


def _axis_groups(symbols: Symbols, before: Sizes, after: Sizes) -> list[tuple[list[int], list[int]]] | None:
    """Pairs the shortest runs of axes that hold the same elements before and after. Old axes of size 1 are in none."""
    if 0 in before or 0 in after:
        return None
    olds = [axis for axis, size in enumerate(before) if size != 1]
    groups: list[tuple[list[int], list[int]]] = []
    old: list[int] = []
    new: list[int] = []
    for axis in range(len(after)):
        new.append(axis)
        wanted = symbols.product(after[a] for a in new)
        while symbols.quotient(symbols.product(before[a] for a in old), wanted) is None:
            if not olds:
                return None
            old.append(olds.pop(0))
        if old and symbols.product(before[a] for a in old) == wanted:
            groups.append((old, new))
            old, new = [], []
    if old or olds or not groups:
        return None
    groups[-1][1].extend(new)
    return groups


RULES: dict[str, Callable[[Layout], Outcome]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(("Concat", "Split", "Softmax", "LogSoftmax", "ArgMax", "ArgMin", "Gather"), _along_axis),
    **dict.fromkeys((*REDUCTIONS, "Squeeze", "CumSum"), _over_axes),
    **dict.fromkeys(("Pad", "Tile"), _per_axis),
    **dict.fromkeys(("Shape", "Size"), _shape),
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Unsqueeze": _unsqueeze,
}
