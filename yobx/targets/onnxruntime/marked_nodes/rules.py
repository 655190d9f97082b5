"""The `marked_nodes` pass: replaces each marked node by nodes that keep the mark's promise in onnxruntime."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.marks import Mark
from yobx.passes.analysis.value_ranges import MagnitudeBounds
from yobx.targets.onnxruntime.marked_nodes import empty_tensors, integers, nans

#: For each mark, the guard of each operator. A guard returns None where the kernel is right as it is.
GUARDS: dict[Mark, dict[str, editor.Rule]] = {
    Mark.EXACT_INTEGERS: {
        "Mod": integers.remainder,
        "Pow": integers.power,
        "ReduceProd": integers.product,
        "ReduceSum": integers.total,
    },
    Mark.PROPAGATES_NAN: {
        "ArgMax": nans.first_nan,
        "ArgMin": nans.first_nan,
        "LogSoftmax": nans.log_softmax,
        "MaxPool": nans.max_pool,
        "ReduceMax": nans.extreme,
        "ReduceMin": nans.extreme,
        "ScatterElements": nans.propagating_scatter,
    },
    Mark.SKIPS_NAN: {
        "ArgMax": nans.arg_extreme,
        "ArgMin": nans.arg_extreme,
        "ScatterElements": nans.skipping_scatter,
    },
    Mark.TOTAL_ORDER: {"TopK": nans.top_k},
    Mark.MAY_BE_EMPTY: {
        "AveragePool": empty_tensors.pool,
        "DFT": empty_tensors.fourier_transform,
        "MatMul": empty_tensors.matmul,
        "MaxPool": empty_tensors.pool,
        "ReduceMax": empty_tensors.extreme,
        "ReduceMean": empty_tensors.mean,
        "ReduceMin": empty_tensors.extreme,
        "Resize": empty_tensors.resize,
    },
}
_ABOUT_NAN = Mark.PROPAGATES_NAN | Mark.SKIPS_NAN


def guard_marked_nodes(g: GraphBuilder) -> None:
    is_guarded_twice = any(node.kind == "MaxPool" and len(node.marks) > 1 for _, node in editor.walk(g))
    for _ in range(1 + is_guarded_twice):
        editor.sweep(g, partial(_rule, MagnitudeBounds(g)))


def _rule(bounds: MagnitudeBounds, g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
    """The first guard that applies replaces the node. Only MaxPool may need a second, so it hands on that mark."""
    for mark in node.marks:
        guard = GUARDS.get(mark, {}).get(node.kind)
        if guard is None or (mark in _ABOUT_NAN and _needs_no_nan_guard(bounds, node)):
            continue
        if (replacement := guard(g, node)) is not None:
            return replacement
    return None


def _needs_no_nan_guard(bounds: MagnitudeBounds, node: Node) -> bool:
    """Whether the compared values are surely finite. A dilated window may hold nothing but padding, which is -inf."""
    compared = node.operands[::2] if node.kind == "ScatterElements" else node.operands[:1]
    return "dilations" not in node.settings and all(bounds.of(name) < math.inf for name in compared)
