"""Rules for the nodes that TensorRT's parser refuses, or reads otherwise than the specification says."""

from __future__ import annotations

from typing import Any

from yobx.builder import editor
from yobx.builder.dtypes import is_integer
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.einsum import einsum
from yobx.lowering.terms import Term, maximum, node
from yobx.targets.decompositions import as_rule, decompositions
from yobx.targets.tensorrt import dtypes, indices
from yobx.targets.tensorrt.limits import LONGEST_LOOP, ONE_RESULT, is_plain_einsum


def _matmul(x: Term, y: Term) -> Term | None:
    """TensorRT multiplies no integers. After a vector times a stack of matrices, the parser drops the wrong axis."""
    if is_integer(x.dtype):
        if y.rank == 1:
            return (x * y).sum(-1)
        return (x[..., None] * (y if x.rank == 1 else y[..., None, :, :])).sum(-2)
    return node("Squeeze", x[None] @ y, [-2]) if x.rank == 1 and y.rank > 2 else None


def _einsum(*operands: Term, equation: str) -> Term | None:
    if "->" not in equation or (is_plain_einsum(equation) and not is_integer(operands[0].dtype)):
        return None
    return einsum(equation, *operands, broadcasts=True)


def _log_sum_exp(x: Term, axes: Term | None = None, **settings: Any) -> Term:
    """The parser takes the exponential of `x` itself, which overflows from 89 on."""
    peak = node("ReduceMax", x, axes, **settings | {"keepdims": 1})
    return node("ReduceSum", (x - peak).exp(), axes, **settings).log() + node("ReduceMax", x, axes, **settings)


def _stating(**defaults: Any) -> editor.Rule:
    """Returns a rule that writes out attributes for which the parser has other defaults than ONNX."""

    def rule(g: GraphBuilder, source: Node) -> list[str] | None:
        missing = {name: value for name, value in defaults.items() if name not in source.settings}
        return editor.repeat_node(g, source, source.operands, **missing) if missing else None

    return rule


def _omitting(name: str, value: Any) -> editor.Rule:
    """Returns a rule that leaves out an attribute if it has this value."""

    def rule(g: GraphBuilder, source: Node) -> list[str] | None:
        is_stated = source.settings.get(name) == value
        return editor.repeat_node(g, source, source.operands, **{name: None}) if is_stated else None

    return rule


def _drop_unread_results(g: GraphBuilder, source: Node) -> list[str] | None:
    others = source.results[1:]
    if not others or source.settings.get("training_mode") or any(editor.consumers(g, x) for x in others):
        return None
    return [g.make_node(source.op_type, source.operands, 1, **source.settings), *[""] * len(others)]


def _count_iterations(g: GraphBuilder, loop: Node) -> list[str] | None:
    """Gives a Loop a trip count if its body reads the iteration's number, which the parser defines only then."""
    (body,) = loop.bodies
    count = g.get_constant(loop.operands[0]) if loop.operands[0] else LONGEST_LOOP + 1
    if count is None or count <= LONGEST_LOOP or not editor.consumers(body, editor.inputs(body)[0]):
        return None
    return editor.repeat_node(g, loop, [g.constant(LONGEST_LOOP, "int64"), *loop.operands[1:]])


REWRITES: dict[str, editor.Rule] = {
    **decompositions("LogSoftmax"),  # The parser takes the logarithm of a Softmax, which underflows.
    "Einsum": as_rule(_einsum),
    "ReduceLogSumExp": as_rule(_log_sum_exp),
    "Relu": as_rule(lambda x: maximum(x, 0) if is_integer(x.dtype) else None),
}
LATE_REWRITES: dict[str, editor.Rule] = {
    **dict.fromkeys(ONE_RESULT, _drop_unread_results),
    "Cast": dtypes.cast_output_from_stand_in,
    "Gather": indices.gather,
    "GatherElements": indices.gather,
    "GridSample": _omitting("mode", "linear"),  # The parser reads the modes of opset 20 as "nearest".
    "Loop": _count_iterations,
    "MatMul": as_rule(_matmul),
    "RoiAlign": _stating(sampling_ratio=0),
    "Selu": _stating(alpha=1.6732632, gamma=1.050701),
    "TopK": _omitting("sorted", 0),
    "Trilu": _stating(upper=1),
}
