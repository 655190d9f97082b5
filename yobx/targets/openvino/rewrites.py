"""Rewrites for the nodes that OpenVINO lacks or gets wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, arange, concat, minimum, node, nodes, vector, where
from yobx.targets.decompositions import (
    DECOMPOSITIONS,
    as_rule,
    exact_whole_quotient,
    only_if,
    pad_with_fed_value,
)
from yobx.targets.misread.in_openvino import NO_CLIP
from yobx.targets.portable.matching import is_check

_ACTIVATIONS = frozenset({"Relu", "Sigmoid", "Tanh"})
#: The square of this still fits into the int32 that OpenVINO computes with.
_LONGEST_STABLE_SORT = math.isqrt(2**31 - 1)


def copy(x: Term) -> Term:
    """Returns `x` from nodes that OpenVINO neither removes nor merges with their neighbours."""
    return x[None].pad(0, 0, 1)[0]


def _recurrent(g: GraphBuilder, source: Node) -> str | Sequence[str] | None:
    settings = source.settings
    if not _ACTIVATIONS.issuperset(settings.get("activations", ())) or settings.get("input_forget"):
        return DECOMPOSITIONS[source.kind](g, source)
    if any(source.operands[4:5]) and "clip" not in settings:
        # With dynamic sizes, the fast kernel ignores the lengths. OpenVINO does not choose it for a node that clips.
        return editor.repeat_node(g, source, source.operands, clip=NO_CLIP)
    return None


def _transform(x: Term, *rest: Term | None, **settings: Any) -> Term | None:
    return node("DFT", x.float32(), *rest, **settings).float64() if x.dtype == FLOAT64 else None


def _may_gather_from_a_part(g: GraphBuilder, source: Node) -> bool:
    """Whether the indices may be smaller than the data along another axis than the node's own."""
    whole, part = map(g.get_shape, source.operands)
    if whole is None or part is None:
        return False
    return any(
        a != b and axis != source.settings.get("axis", 0) % len(whole)
        for axis, (a, b) in enumerate(zip(whole, part, strict=True))
    )


def _check_that_fails(g: GraphBuilder, gather: Node) -> list[str] | None:
    """A run-time check is a Gather out of range, for which OpenVINO gives zeros. Its ScatterElements fails."""
    if not is_check(g, gather):
        return None
    x, failures = gather.operands
    counts = g.op.Unsqueeze(failures, [0])
    checked = g.op.ScatterElements(counts, counts, counts, name=gather.given_name)
    return [g.op.Gather(x, g.op.Gather(checked, 0), **gather.settings)]


def _loop(g: GraphBuilder, loop: Node) -> list[str] | None:
    editor.sweep_by_kind(dict.fromkeys(("ScatterElements", "ScatterND"), _scatter_into_copy), loop.settings["body"])
    return _loop_that_may_not_run(g, loop)


def _scatter_into_copy(g: GraphBuilder, scatter: Node) -> list[str]:
    """OpenVINO scatters in place, even into a value that the next iteration of a Loop reads again."""
    x, *rest = scatter.operands
    return editor.repeat_node(g, scatter, [copy(Term(g, x)).name, *rest])


def _loop_that_may_not_run(g: GraphBuilder, loop: Node) -> list[str] | None:
    """To OpenVINO a negative count is no limit, and a Loop that never runs may give other values than its first."""
    count, condition, *initial = loop.operands
    runs = Term(g, condition or g.constant(True))
    if count:
        runs = runs & (Term(g, count) > 0)
    if runs.known:
        return None
    results = [Term(g, name) for name in editor.repeat_node(g, loop, [count, runs.name, *initial])]
    runs, body = runs.reshape(), loop.settings["body"]
    for index, (first, last) in enumerate(zip(initial, editor.outputs(body)[1:], strict=False)):
        if g.get_shape(first) is not None and g.get_shape(last) in (
            g.get_shape(first),
            g.get_shape(editor.inputs(body)[index + 2]),
        ):
            results[index] = where(runs, results[index], Term(g, first))
    stacked = [y.cut(0, 0, y.size(0) * runs.int64()) for y in results[len(initial) :]]
    return [y.name for y in (*results[: len(initial)], *stacked)]


def _stable_top_k(x: Term, k: Term, axis: int = -1, largest: int = 1, **unused: Any) -> list[Term]:
    """OpenVINO's TopK is not stable. This sorts its result again, by a key that is different for each element."""
    x, count = x.move(axis, -1), k[0]
    values, indices = nodes("TopK", 2, x, k, largest=largest)
    if (x.size(-1) - count).known != 0:
        # Of the elements that tie for the last place, the first ones belong to the result.
        last = values[..., -1:]
        classes = where(x > last if largest else x < last, count.constant(0), x.equals(last), 1, 2)
        chosen = nodes("TopK", 2, classes * x.size(-1) + arange(x.size(-1)), k, largest=0)[1]
        order = _stable_order(*nodes("TopK", 2, x.pick(chosen, -1), k, largest=largest))
        return [values.move(-1, axis), chosen.pick(order, -1).move(-1, axis)]
    return [values.move(-1, axis), _stable_order(values, indices).move(-1, axis)]


def _stable_order(values: Term, indices: Term) -> Term:
    """Takes a full sort along the last axis, and returns its indices with each run of equal values in rising order."""
    count = values.size(-1)
    runs = (~values.equals(concat([values[..., :1], values[..., :-1]], -1))).int64().cumsum(-1)
    keys = where(count <= _LONGEST_STABLE_SORT, runs * count + indices, runs)
    return indices.pick(nodes("TopK", 2, keys, vector(count), largest=0)[1], -1)


def _suppress_above_threshold(boxes: Term, scores: Term, *bounds: Term | None, **settings: Any) -> Term:
    """OpenVINO also drops a box whose overlap equals the threshold."""
    limit, threshold, score_threshold = [*bounds, None, None, None][:3]
    float32 = np.finfo(np.float32)
    threshold = boxes.constant([0]) if threshold is None else threshold
    above = minimum(threshold * (1 + float32.eps) + float32.tiny, 1)
    return node("NonMaxSuppression", boxes, scores, limit, above, score_threshold, **settings)


REWRITES: dict[str, editor.Rule] = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    "DFT": as_rule(_transform),
    "GatherElements": only_if(_may_gather_from_a_part, DECOMPOSITIONS["GatherElements"]),
    "Pad": as_rule(pad_with_fed_value),
}
#: These rules write their own operator again, so they run only once.
GUARDS: dict[str, editor.Rule] = {
    "Div": exact_whole_quotient,
    "Gather": _check_that_fails,
    "Loop": _loop,
    "NonMaxSuppression": as_rule(_suppress_above_threshold),
    "TopK": only_if(lambda g, source: editor.consumers(g, source.results[1]), as_rule(_stable_top_k)),
}
