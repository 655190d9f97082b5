"""The `strings` pass: Gather, Pad and Trilu on strings become a Gather of single strings.

    Gather(strings [n, k], rows)    becomes   Gather(strings [n * k], rows * k + [0, ..., k - 1])
    Pad(strings, pads)              becomes   Gather(strings, Pad(their indices, pads))

onnxruntime's Gather copies only the first string of each slice that it selects. Its Pad and Trilu take no strings.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.axes import END, as_int64, reshape, vector
from yobx.builder.dtypes import STRING
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder


def move_strings(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind not in ("Gather", "Pad", "Trilu") or editor.fact(g, node.operands[0]).dtype != STRING:
        return None
    return _gather_single_strings(g, node) if node.kind == "Gather" else _apply_to_indices(g, node)


def _apply_to_indices(g: GraphBuilder, node: Node) -> str:
    """Applies a Pad or Trilu to the strings' indices, and gathers by the result. Index 0 is the fill string."""
    x, *rest = node.operands
    fill = rest[1] if len(rest) > 1 and rest[1] else g.constant("", STRING)
    places = reshape(g, g.op.Range(1, g.op.Add(g.op.Size(x), 1), 1), g.op.Shape(x))
    (moved,) = editor.repeat_node(g, node, [places, *rest[:1], None, *rest[2:]])
    return g.op.Gather(g.op.Concat(g.op.Reshape(fill, [1]), g.op.Reshape(x, [-1]), axis=0), moved)


def _gather_single_strings(g: GraphBuilder, node: Node) -> str | None:
    """Rewrites a Gather so that it selects single strings. Returns None if it does so already."""
    x, indices = node.operands
    axis = node.settings.get("axis", 0)
    sizes = g.get_shape(x)
    if axis == -1 or (sizes is not None and all(size == 1 for size in sizes[axis + 1 :])):
        return None
    shape = g.op.Shape(x)
    before, after = g.op.Slice(shape, [0], [axis]), g.op.Slice(shape, [axis + 1], [END])
    outer, inner = (g.op.ReduceProd(part, keepdims=0) for part in (before, after))
    rows = reshape(g, x, vector(g, [outer, g.op.Mul(g.op.Gather(shape, axis), inner)]))
    places = g.op.Add(g.op.Mul(g.op.Reshape(as_int64(g, indices), [-1, 1]), inner), g.op.Range(0, inner, 1))
    return reshape(g, g.op.Gather(rows, places, axis=1), vector(g, [before, g.op.Shape(indices), after]))
