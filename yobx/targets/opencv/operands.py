"""Changes the operands of nodes that stay as they are. Each rule runs once, on the graph in the file's own opset."""

from __future__ import annotations

import numpy as np

from yobx.builder import axes, editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, arange, names, node, nodes, where
from yobx.targets.misread.in_opencv import copy_of, match_chain, own_copy, with_copies
from yobx.targets.misread.in_opencv4 import (
    VECTOR_OPERATORS,
    has_vector_of_indices,
    is_body,
    is_lossy_cast,
    is_static,
    misreads_vector,
)

_LAYER_NORM = ("Add", "Mul", "Div", "Sqrt", "Add", "ReduceMean", "Pow")


def prepare_operands(g: GraphBuilder) -> None:
    editor.sweep(g, editor.refold)  # The rewrites have turned some operands into constants.
    editor.sweep(g, lambda g, source: _RULES[source.kind](g, source) if source.kind in _RULES else None)
    editor.sweep(g, lambda g, source: _elementwise(g, source) if source.kind in VECTOR_OPERATORS else None)


def _add(g: GraphBuilder, source: Node) -> list[str] | None:
    """OpenCV fuses a sum into the node before it, and then fails unless the other operand is a plain bias."""
    shapes = [g.get_shape(name) or () for name in source.operands]
    broadcasts = any((a == 1) != (b == 1) for a, b in zip(*map(reversed, shapes), strict=False))
    is_constant = [editor.fact(g, name).is_constant for name in source.operands]

    def is_mistaken(name: str, other: int) -> bool:
        if editor.producer(g, name, "MatMul"):
            return is_constant[other] and (len(shapes[other]) > 1 or shapes[1 - other][-1:] == (1,) != shapes[other])
        return bool(editor.producer(g, name, "Conv")) and broadcasts and not is_constant[other]

    mistaken = [name for name, other in zip(source.operands, (1, 0), strict=True) if is_mistaken(name, other)]
    return with_copies(g, source, mistaken or [inner.results[0] for inner in match_chain(g, source, _LAYER_NORM)[1:2]])


def _cast(g: GraphBuilder, source: Node) -> str | None:
    """OpenCV 5 saturates where integers should wrap around, and OpenCV 4 does not cast at all."""
    x, dtype = Term(g, source.operands[0]), g.get_type(source.results[0])
    if x.known is not None:
        return None
    if x.dtype.kind in "iu" and dtype.kind in "iu" and dtype.itemsize < 4 and not np.can_cast(x.dtype, dtype):
        lowest = int(np.iinfo(dtype).min)
        return ((x.int64() - lowest) % 256**dtype.itemsize + lowest).cast(dtype).name
    if not is_lossy_cast(g, source):
        return None
    # The Round changes nothing. It shows that the operand is whole.
    return (~x.equals(0) if dtype.kind == "b" else (x.sign() * abs(x).floor()).round().cast(dtype)).name


def _where(g: GraphBuilder, source: Node) -> list[str] | None:
    """OpenCV 4 cannot load a constant of booleans."""
    condition = g.get_constant(source.operands[0])
    if condition is None:
        return None
    computed = g.op.Greater(copy_of(g, g.constant(condition, np.float32)), 0)
    return editor.repeat_node(g, source, [computed, *source.operands[1:]])


def _gather_nd(g: GraphBuilder, source: Node) -> list[str] | None:
    """OpenCV does not count negative indices from the end."""
    x, indices = (Term(g, name) for name in source.operands)
    if indices.known is not None and (indices.known >= 0).all():
        return None
    first = source.settings.get("batch_dims", 0)
    sizes = x.shape[first:][: indices.shape[-1]]
    return editor.repeat_node(g, source, [x.name, where(indices < 0, indices + sizes, indices).name])


def _suppression(g: GraphBuilder, source: Node) -> str:
    """OpenCV needs positive scores, lets empty boxes suppress each other, and takes a limit of 0 for none."""
    boxes, scores, limit, overlap, threshold = (Term(g, x) if x else None for x in [*source.operands, "", "", ""][:5])
    assert boxes is not None and scores is not None
    for value in (boxes, scores):
        g.annotate(value.name, shape=[None] * 3)
    if threshold is None or threshold.known is None or (threshold.known < 0).any():
        ranks = _ranks(scores)
        scores, threshold = ranks if threshold is None else where(scores > threshold, ranks, 0), scores.constant([0])
    sides = boxes[..., 2:] if source.settings.get("center_point_box") else boxes[..., 2:] - boxes[..., :2]
    is_empty = (sides[..., :1] * sides[..., 1:]).equals(0)
    # Each empty box gives way to one that lies beyond all others.
    far_apart = (abs(boxes).max() + 1) * (4 * arange(boxes.size(1)).float32()[:, None] * [1, 1, 0, 0] + [4, 4, 1, 1])
    if not source.settings.get("center_point_box"):
        far_apart = node("Concat", far_apart[:, :2], far_apart[:, :2] + far_apart[:, 2:], axis=1)
    operands = [where(is_empty, far_apart, boxes), scores, limit, overlap, threshold]
    kept = Term(g, editor.repeat_node(g, source, names(operands))[0])
    if limit is not None and limit.known is not None and limit.known.all():
        return kept.name
    return kept[: 0 if limit is None else (limit > 0).int64() * axes.END].name


def _ranks(scores: Term) -> Term:
    """Returns positive numbers in the order of the scores. Of equal scores, the first gets the higher one."""
    count = scores.size(2)
    _, order = nodes("TopK", 2, scores, count[None], axis=2)
    return node("ScatterElements", scores, order, (count - arange(count)).float32().expand(scores.shape), axis=2)


def _loop(g: GraphBuilder, source: Node) -> list[str]:
    """OpenCV 5 cannot load a Loop whose state starts from an input of the graph, or ends in an output."""
    for index, name in enumerate(source.operands[2:], 2):
        if not editor.fact(g, name).is_constant and editor.producer(g, name) is None:
            source.replace_input_with(index, editor.fact(g, own_copy(g, name, source)).value)
    return [copy_of(g, name) for name in editor.repeat_node(g, source, source.operands)]


def _elementwise(g: GraphBuilder, source: Node) -> str | None:
    """OpenCV 4 takes a vector for a row or for a column, so vectors become rows."""
    rank = g.get_rank(source.results[0])
    if rank is None or not misreads_vector(g, source) or not _is_static_graph(g):
        return None
    operands = [g.op.Unsqueeze(name, [0]) if g.get_rank(name) == 1 else name for name in source.operands]
    (result,) = editor.repeat_node(g, source, operands, **({"axis": 1} if source.kind == "Softmax" else {}))
    return g.op.Squeeze(result, [0]) if rank == 1 else result


def _gather(g: GraphBuilder, source: Node) -> str | None:
    """The same for a vector of indices."""
    data, indices = source.operands
    rank = g.get_rank(data)
    if not rank or not has_vector_of_indices(g, source) or not _is_static_graph(g):
        return None
    (result,) = editor.repeat_node(g, source, [data, g.op.Unsqueeze(indices, [0])])
    return g.op.Squeeze(result, [source.settings.get("axis", 0) % rank])


def _is_static_graph(g: GraphBuilder) -> bool:
    return not is_body(g) and all(is_static(g.get_shape(name)) for name in editor.inputs(g))


_RULES: dict[str, editor.Rule] = {
    "Add": _add,
    "Cast": _cast,
    "GatherND": _gather_nd,
    "Gather": _gather,
    "Loop": _loop,
    "NonMaxSuppression": _suppression,
    "Where": _where,
}
