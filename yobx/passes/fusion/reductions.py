"""The `reductions` pass gives reductions their axes back, and replaces the arithmetic of a softmax with its operator.

    Unsqueeze(ReduceMean(x) ** 2)           becomes   ReduceMean(x, keepdims=1) ** 2
    Exp(d) / ReduceSum(Exp(d))              becomes   Softmax(x), where d is x - ReduceMax(x)
    d - Log(ReduceSum(Exp(d)))              becomes   LogSoftmax(x)

It runs before the target, whose guard for NaN around a ReduceMax would hide the pattern. It keeps marks.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.marks import Mark
from yobx.builder.schemas import ELEMENTWISE, REDUCTIONS
from yobx.passes.analysis.axis_maps import AxisMap
from yobx.passes.analysis.patterns import NoMatch, constant_axes
from yobx.passes.cleanup.narrowing import is_cast
from yobx.passes.fusion.floats import has_fused_dtype

#: The most nodes between a reduction and its Unsqueeze.
_LONGEST_CHAIN = 6


def fuse_reductions(g: GraphBuilder) -> None:
    editor.sweep(g, _AxisKeeper())
    editor.remove_dead_nodes(g)
    editor.sweep(g, _softmax)


class _AxisKeeper:
    def __init__(self) -> None:
        #: For each value that lacks the reduced axes, its copy that has them.
        self._copies: dict[tuple[GraphBuilder, str], str] = {}

    def __call__(self, g: GraphBuilder, node: Node) -> str | None:
        with suppress(NoMatch):
            x = node.operands[0] if node.kind == "Unsqueeze" else ""
            if x and g.get_rank(x) and _is_reduced(g, x, constant_axes(g, node), _LONGEST_CHAIN):
                return self._with_axes(g, x)
        return None

    def _with_axes(self, g: GraphBuilder, name: str) -> str:
        node = editor.producer(g, name)
        if node is None or g.get_rank(name) == 0:
            return name
        if (g, name) not in self._copies:
            is_reduction = node.kind in REDUCTIONS
            operands = node.operands if is_reduction else [x and self._with_axes(g, x) for x in node.operands]
            with g.marking(node.marks):
                (copy,) = editor.repeat_node(g, node, operands, **{"keepdims": 1} if is_reduction else {})
            self._copies[g, name] = copy
        return self._copies[g, name]


def _is_reduced(g: GraphBuilder, name: str, axes: list[int], steps: int) -> bool:
    """Whether `name` is computed from scalars, and from reductions whose `axes` every reader puts back."""
    if not name or g.get_rank(name) == 0:
        return True
    node = editor.producer(g, name)
    if node is None or node.graph is not g.graph_state.ir_graph or not steps:
        return False
    if node.kind in REDUCTIONS:
        drops_axes = not node.settings.get("keepdims", 1) and constant_axes(g, node) == axes
        return drops_axes and _is_only_unsqueezed(g, node, axes, _LONGEST_CHAIN)
    rank = g.get_rank(name)
    is_aligned = node.kind in ELEMENTWISE and all(g.get_rank(x) in (0, rank) for x in node.operands if x)
    return is_aligned and all(_is_reduced(g, x, axes, steps - 1) for x in node.operands)


def _is_only_unsqueezed(g: GraphBuilder, node: Node, axes: list[int], steps: int) -> bool:
    return steps > 0 and all(
        constant_axes(g, reader) == axes
        if reader.kind == "Unsqueeze"
        else reader.kind in ELEMENTWISE and _is_only_unsqueezed(g, reader, axes, steps - 1)
        for reader in editor.consumers(g, node.results[0])
    )


def _softmax(g: GraphBuilder, last: Node) -> str | None:
    if last.kind not in ("Div", "Sub") or not has_fused_dtype(g, last.results[0]):
        return None
    nodes = {last}

    def operands_of(name: str, kind: str) -> list[str]:
        if (node := editor.producer(g, name, kind)) is None:
            raise NoMatch
        nodes.add(node)
        return node.operands

    with suppress(NoMatch):
        top, bottom = last.operands
        total = bottom if last.kind == "Div" else operands_of(bottom, "Log")[0]
        is_widened = is_cast(g, editor.producer(g, total), FLOAT32, FLOAT16)  # float16 is summed in float32.
        total = operands_of(total, "Cast")[0] if is_widened else total
        summed = operands_of(total, "ReduceSum")[0]
        powers = operands_of(summed, "Cast")[0] if is_widened else summed
        (shifted,) = operands_of(powers, "Exp")
        x, peak = operands_of(shifted, "Sub")
        axis = _reduced_axis(g, x, peak, "ReduceMax")
        if top != (powers if last.kind == "Div" else shifted) or axis != _reduced_axis(g, summed, total, "ReduceSum"):
            return None
        readers = {reader for node in nodes - {last} for reader in editor.consumers(g, node.results[0])}
        if all(reader in nodes or reader.kind == "Shape" for reader in readers):
            with g.marking(Mark.PROPAGATES_NAN):
                return g.make_node("Softmax" if last.kind == "Div" else "LogSoftmax", [x], axis=axis)
    return None


def _reduced_axis(g: GraphBuilder, x: str, statistic: str, kind: str) -> int:
    """Matches `statistic` as a reduction of `x` along one axis, which lines up with `x`, and returns that axis.

    Under `jax.vmap`, both may have been transposed after the reduction.
    """
    found = AxisMap(g, statistic)
    if (reduction := editor.producer(g, found.source, kind)) is None:
        raise NoMatch
    (reduced, *others), whole = constant_axes(g, reduction), reduction.operands[0]
    moved = AxisMap(g, x)
    axes = list(range(g.get_rank(x) or 0)) if x == whole else moved.axes
    if others or whole not in (x, moved.source) or reduced not in axes:
        raise NoMatch
    wanted: Sequence[int | None] = axes
    if not reduction.settings.get("keepdims", 1):
        wanted = [None if axis is None or axis == reduced else axis - (axis > reduced) for axis in axes]
    if found.axes != wanted and (found.axes or len(axes) > 1):
        raise NoMatch
    return axes.index(reduced)
