"""The `sigmoids` pass: Sigmoid and Tanh are computed exactly, unless `error_flow` shows that errors are harmless.

    Sigmoid(x)    becomes   1 / (1 + Exp(-x))
    Tanh(x)       becomes   float32(Tanh(float64(x)))
    LSTM(x)       becomes   Clip(LSTM(x), -1, 1), as do a GRU and an RNN with Tanh

onnxruntime's float32 kernels are off by up to 2e-7. Their results can exceed 1, they are not monotonic, and Sigmoid
gives 0 below -18. That does no harm to a gate inside a network, so such a gate keeps the faster kernel.

In float16 that error is the size of a rounding. onnxruntime skips the rounding between nodes, though, so a float16
result is corrected before an operator that has a pole at 0 or 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32, FLOAT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import GraphBuilderExtendedProtocol
from yobx.lowering.arithmetic import in_float32_or_wider
from yobx.lowering.recurrent import DEFAULT_ACTIVATIONS
from yobx.passes.analysis.error_flow import sensitive_values
from yobx.passes.analysis.value_ranges import MagnitudeBounds
from yobx.passes.cleanup.rounding import values_leading_to

#: The operators that have a pole, or the end of their domain, at 0 or 1, each with the position of that operand.
_POLES = {"Div": 1, **dict.fromkeys(("Acos", "Asin", "Atanh", "Log", "Reciprocal", "Sqrt"), 0)}


def sharpen_sigmoids(g: GraphBuilder) -> None:
    inexact = [name for _, node in editor.walk(g) for name in _inexact_results(g, node)]
    if halves := {name for name in inexact if g.get_type(name) == FLOAT16}:
        harmless = halves - values_leading_to(g, _operands_at_pole)
        inexact = [name for name in inexact if name not in harmless]
    if not inexact:
        return
    sensitive = sensitive_values(g, inexact)
    # Where a loop only stacks the results, the exact form runs once after the loop, and not in each iteration.
    stacked = {node: stack for _, loop in editor.walk(g) for node, stack in _only_stacked(loop, sensitive)}
    delayed = {stack: node.kind for node, stack in stacked.items()}

    def rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
        if node in stacked:
            return node.operands[0]
        if not delayed.keys().isdisjoint(node.results):
            results = zip(node.results, editor.repeat_node(g, node, node.operands), strict=True)
            return [_exact(g, delayed[old], new) if old in delayed else new for old, new in results]
        # The float64 Sigmoid kernel loses small results too. In float64 that never counts as ordinary rounding.
        is_float64_sigmoid = node.kind == "Sigmoid" and g.get_type(node.results[0]) == FLOAT64
        if not is_float64_sigmoid and sensitive.isdisjoint(node.results):
            return None
        if node.kind in ("Sigmoid", "Tanh"):
            return _exact(g, node.kind, node.operands[0])
        results = zip(node.results, editor.repeat_node(g, node, node.operands), strict=True)
        return [g.op.Clip(new, -1, 1) if old in sensitive else new for old, new in results]

    editor.sweep(g, rule)


def _operands_at_pole(g: GraphBuilder, node: Node) -> list[str]:
    return [node.operands[_POLES[node.kind]]] if node.kind in _POLES else []


def _exact(g: GraphBuilder, kind: str, x: str) -> str:
    """Adds the accurate form of a Sigmoid or a Tanh, as `kind` says."""
    if kind == "Sigmoid":
        return in_float32_or_wider(g, _exact_sigmoid, x)
    return g.op.Cast(g.op.Tanh(g.op.Cast(x, to=FLOAT64)), to=g.get_type(x))


def _only_stacked(loop: Node, sensitive: set[str]) -> Iterator[tuple[Node, str]]:
    """Yields each sensitive Sigmoid or Tanh that is used only as a scan output of `loop`, with the loop's result."""
    if loop.kind == "Loop":
        (body,) = loop.bodies
        carried = len(loop.operands[2:])
        for value, stack in zip(editor.outputs(body)[1 + carried :], loop.results[carried:], strict=True):
            if value in sensitive and (node := editor.sole_producer(body, value, "Sigmoid", "Tanh")):
                yield node, stack


def _inexact_results(g: GraphBuilder, node: Node) -> list[str]:
    """Returns those results of a node that onnxruntime computes inexactly and that this pass can correct."""
    dtype = editor.fact(g, node.results[0]).dtype
    runs_in_float32 = dtype is not None and dtype in (FLOAT32, FLOAT16)  # bfloat16 rounds the excess over 1 away.
    if node.kind in DEFAULT_ACTIVATIONS and runs_in_float32:
        return node.results[:2] if _is_bounded(g, node) else []
    return node.results if node.kind == "Sigmoid" or (node.kind == "Tanh" and runs_in_float32) else []


def _is_bounded(g: GraphBuilder, cell: Node) -> bool:
    """Whether a recurrent node's output and last hidden state must lie between -1 and 1."""
    usual = DEFAULT_ACTIVATIONS[cell.kind]
    if tuple(cell.settings.get("activations", usual)) not in (usual, usual * 2):  # A bidirectional node has two sets.
        return False
    # A GRU mixes its initial state into its output.
    return cell.kind != "GRU" or all(MagnitudeBounds(g).of(start) <= 1 for start in cell.operands[5:])


def _exact_sigmoid(g: GraphBuilderExtendedProtocol, x: str) -> str:
    return g.op.Reciprocal(g.op.Add(g.op.Exp(g.op.Neg(x)), 1))
