"""Finds the value of which another one is only a view: the same elements, reordered or broadcast."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Size, Sizes
from yobx.lowering.control_flow import same_sizes
from yobx.passes.analysis.axis_maps import axis_origins
from yobx.passes.analysis.patterns import NoMatch

#: No chain of nodes is followed further than this, so that a pass which asks about each node takes linear time.
_LONGEST_CHAIN = 16


@dataclass(frozen=True)
class View:
    source: str
    #: For each axis of the view, the axis of `source`, or None for a new axis of size 1.
    axes: tuple[int | None, ...]
    #: The axes of the view that run backwards.
    reversed_axes: frozenset[int] = frozenset()
    #: The shape of the view, if an Expand may have stretched some axes.
    expanded: Sizes | None = None

    @property
    def only_moves_axes(self) -> bool:
        return not self.reversed_axes and self.expanded is None

    def reversed(self, axis: int) -> View:
        return replace(self, reversed_axes=self.reversed_axes ^ {axis})


def view_of(g: GraphBuilder, name: str) -> View:
    """Traces a value back as far as it can. A value that is no view of another one is its own source."""
    view = View(name, tuple(range(g.get_rank(name) or 0)))
    with suppress(NoMatch):
        for _ in range(_LONGEST_CHAIN):
            if (node := editor.producer(g, view.source)) is None:
                break
            view = _behind(g, node, view, editor.fact(g, name).shape)
    return view


def write_view(g: GraphBuilder, view: View) -> str | None:
    """Adds the nodes for a view that only drops and reorders axes. For any other it returns None."""
    order = [axis for axis in view.axes if axis is not None]
    if not view.only_moves_axes or len(order) < len(view.axes):
        return None
    dropped = [axis for axis in range(g.get_rank(view.source) or 0) if axis not in order]
    x = g.op.Squeeze(view.source, dropped) if dropped else view.source
    return g.op.Transpose(x, perm=[sorted(order).index(axis) for axis in order])


def _behind(g: GraphBuilder, node: Node, view: View, shape: Sizes | None) -> View:
    """Returns the same view in terms of the node's operand."""
    if node.kind in ("Squeeze", "Transpose", "Unsqueeze"):
        origins = axis_origins(g, node)
        axes = tuple(None if axis is None else origins[axis] for axis in view.axes)
        return replace(view, source=node.operands[0], axes=axes)
    if node.kind not in ("Expand", "Gather", "Reshape", "Slice"):
        raise NoMatch
    before, after = g.get_shape(node.operands[0]), g.get_shape(node.results[0])
    if not same_sizes(before, after):
        if node.kind != "Expand" or not (before and after and shape) or len(before) != len(after):
            raise NoMatch
        return replace(view, source=node.operands[0], expanded=shape)
    turned = _axes_reversed(g, node)
    own = {position for position, axis in enumerate(view.axes) if axis in turned}
    return replace(view, source=node.operands[0], reversed_axes=view.reversed_axes ^ own)


def _axes_reversed(g: GraphBuilder, node: Node) -> set[int]:
    """Returns the axes that a node reverses. Its result has the shape of its operand."""
    shape = editor.fact(g, node.operands[0]).shape or ()
    if node.kind == "Gather":
        axis = node.settings.get("axis", 0) % len(shape)
        if _progression(g, node.operands[1]) != (editor.symbols(g).difference(shape[axis], 1), -1):
            raise NoMatch
        return {axis}
    if node.kind != "Slice" or not any(node.operands[4:]):
        return set()
    axes, steps = (g.get_constant(name) if name else None for name in node.operands[3:])
    if axes is None or steps is None or (np.abs(steps) != 1).any():
        raise NoMatch
    return {axis % len(shape) for axis in axes[steps < 0].tolist()}


def _progression(g: GraphBuilder, indices: str, depth: int = _LONGEST_CHAIN) -> tuple[Size, int]:
    """Returns the first element and the step of a vector that counts up or down by 1."""
    symbols, node = editor.symbols(g), editor.producer(g, indices, "Add", "Cast", "Range", "Sub")
    if g.get_rank(indices) != 1 or not depth:
        raise NoMatch
    if (known := g.get_constant(indices)) is not None:
        steps = set(np.diff(known.astype(np.int64)).tolist())
        if steps not in ({1}, {-1}):
            raise NoMatch
        return int(known[0]), steps.pop()
    if node is None or g.get_type(indices) not in (np.int32, np.int64):
        raise NoMatch
    if node.kind == "Cast":
        return _progression(g, node.operands[0], depth - 1)
    if node.kind == "Range":
        if (step := _scalar(g, node.operands[2])) not in (1, -1):
            raise NoMatch
        return _scalar(g, node.operands[0]), int(step)
    (first, step), (other_first, other_step) = (
        (_scalar(g, name), 0) if g.get_rank(name) == 0 else _progression(g, name, depth - 1) for name in node.operands
    )
    if step and other_step:
        raise NoMatch
    if node.kind == "Add":
        return symbols.sum([first, other_first]), step + other_step
    return symbols.difference(first, other_first), step - other_step


def _scalar(g: GraphBuilder, name: str) -> Size:
    elements = editor.fact(g, name).elements()
    if elements is None:
        raise NoMatch
    return elements[0]
