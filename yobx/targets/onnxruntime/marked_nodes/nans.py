"""Guards for NaN. What onnxruntime's kernels make of a NaN in a comparison depends on where it stands."""

from __future__ import annotations

import math

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT64, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.marks import Mark, marked
from yobx.lowering.control_flow import join_branches
from yobx.lowering.sort_search import top_places, total_order_keys
from yobx.lowering.terms import Term, where
from yobx.lowering.terms import node as term_node
from yobx.targets.onnxruntime.marked_nodes.reductions import reduce_like


def extreme(g: GraphBuilder, node: Node) -> str | None:
    """Makes ReduceMax and ReduceMin give NaN where any element is NaN."""
    x = node.operands[0]
    if not is_float(g.get_type(x)):
        return None
    result = reduce_like(g, node, x)
    has_nan = reduce_like(g, node, g.op.Cast(g.op.IsNaN(x), to=np.float32), "ReduceMax")
    return g.op.Where(g.op.Greater(has_nan, 0), np.nan, result)


def arg_extreme(g: GraphBuilder, node: Node) -> list[str] | None:
    """Makes ArgMax and ArgMin pass over NaN. The kernels stick to a NaN that comes first."""
    (x,) = node.operands
    if not is_float(g.get_type(x)):
        return None
    return editor.repeat_node(g, node, [g.op.Where(g.op.IsNaN(x), -np.inf if node.kind == "ArgMax" else np.inf, x)])


def first_nan(g: GraphBuilder, node: Node) -> str | None:
    """Makes ArgMax and ArgMin give the position of the first NaN, if there is one."""
    x = Term(g, node.operands[0])
    if not is_float(x.dtype):
        return None
    flags, axis, keepdims = x.is_nan().float32(), node.settings["axis"], bool(node.settings["keepdims"])
    usual = Term(g, editor.repeat_node(g, node, node.operands)[0])
    return where(flags.max(axis, keepdims=keepdims) > 0, flags.argmax(axis, keepdims), usual).name


def top_k(g: GraphBuilder, node: Node) -> list[str] | None:
    """Sorts by keys in which NaN and -0.0 have places of their own."""
    x, count = (Term(g, name) for name in node.operands)
    if not is_float(x.dtype):
        return None
    axis, is_descending = node.settings.get("axis", -1), bool(node.settings.get("largest", 1))
    places = top_places([(key, is_descending) for key in total_order_keys(x)], axis, count)
    return [x.pick(places, axis).name, places.name]


def log_softmax(g: GraphBuilder, node: Node) -> str | None:
    """Spreads a NaN over its row, which the float64 kernel does not do."""
    if g.get_type(node.operands[0]) != FLOAT64:
        return None
    y = Term(g, editor.repeat_node(g, node, node.operands)[0])
    return where(y.is_nan().any(node.settings["axis"], keepdims=True), math.nan, y).name


def propagating_scatter(g: GraphBuilder, node: Node) -> str | None:
    """Makes a scatter by maximum or minimum give NaN wherever the old element or one of its updates is NaN."""
    if not _compares_floats(g, node):
        return None
    x, indices, updates = (Term(g, name) for name in node.operands)
    (y,) = editor.repeat_node(g, node, node.operands)
    flags = [x.is_nan().int64().name, indices.name, updates.is_nan().int64().name]
    (nan_counts,) = editor.repeat_node(g, node, flags, reduction="add")
    return g.op.Where(g.op.Greater(nan_counts, 0), np.nan, y)


def skipping_scatter(g: GraphBuilder, node: Node) -> str | None:
    """Makes a scatter by maximum or minimum keep a NaN that is there, and pass over one that comes."""
    if not _compares_floats(g, node):
        return None
    x, indices, updates = node.operands
    updates = g.op.Where(g.op.IsNaN(updates), np.inf if node.settings["reduction"] == "min" else -np.inf, updates)
    return g.op.Where(g.op.IsNaN(x), x, editor.repeat_node(g, node, [x, indices, updates])[0])


def _compares_floats(g: GraphBuilder, scatter: Node) -> bool:
    return scatter.settings.get("reduction") in ("max", "min") and is_float(g.get_type(scatter.operands[0]))


def max_pool(g: GraphBuilder, node: Node) -> str:
    """Keeps NaN and -inf, which the kernel loses.

    One sum shows whether the input holds either. Only then does a branch pool their masks as well.
    """
    x, settings = Term(g, node.operands[0]), dict(node.settings)
    pads = settings.get("pads", ())
    if "dilations" in settings and any(pads):  # A window may then hold nothing but padding.
        rank = len(pads) // 2
        x = term_node("Pad", x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], -math.inf)
        settings["pads"] = [0] * len(pads)

    def pool(x: Term) -> Term:
        with marked(g, node.marks & Mark.MAY_BE_EMPTY):
            return term_node("MaxPool", x, **settings)

    y = pool(x)
    rare, usual = g.make_subgraph(), g.make_subgraph()
    inner = Term(rare, x.name, depth=1)
    masks = inner.is_nan(), inner > -math.inf
    has_nan, has_number = (pool(mask.float32()) > 0 for mask in masks)
    pair = where(has_nan, math.nan, has_number, y, -math.inf).name, y.name
    total = term_node("GlobalAveragePool", x if x.dtype in (FLOAT16, FLOAT64) else x.float32()).sum()
    exact = Term(g, join_branches(g, (total - total).is_nan().name, rare, usual, [pair])[pair])
    return exact.reshape(*y.sizes).name
