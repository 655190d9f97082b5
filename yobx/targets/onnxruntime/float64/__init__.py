"""The `float64` pass: each operator that onnxruntime has no float64 kernel for is written in operators that have one.

    Acos(x)          becomes   a formula in Sqrt, Sin and Cos
    Conv(x, w)       becomes   a MatMul of w with the patches of x
    LSTM(x, w, r)    becomes   a Loop

Start at `lower_float64` below. The modules of this package hold the lowerings, one module for each family of operators.

Each lowering takes the node's operands as terms, and its attributes as keywords. An attribute that a converter set has
not been rounded to float32 yet, so the lowering gets all of its digits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx

from yobx._errors import ConversionError, Refusal, UnknownDtype, UnsupportedOpsError
from yobx.builder import editor
from yobx.builder.dtypes import FLOAT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, names
from yobx.passes.opset.refusals import refusal
from yobx.targets.onnxruntime.float64 import activations, elementary, recurrent, resize, tensors, windows

_LOWERINGS: dict[str, Callable[..., Any]] = {
    **elementary.LOWERINGS,
    **activations.LOWERINGS,
    **windows.LOWERINGS,
    **recurrent.LOWERINGS,
    **tensors.LOWERINGS,
    "Resize": resize.resize,
}
#: These operators are lowered if any operand is float64. For the others, only the first operand counts.
_ANY_OPERAND = ("CastLike", "OneHot")


def lower_float64(g: GraphBuilder) -> None:
    refusals: dict[Refusal, None] = {}

    def rule(g: GraphBuilder, node: Node) -> list[str] | None:
        if node.kind not in _LOWERINGS:
            return None
        deciding = node.operands if node.kind in _ANY_OPERAND else node.operands[:1]
        if not any(g.get_type(name) == FLOAT64 for name in deciding):
            return None
        operands = [Term(g, name) if name else None for name in node.operands]
        try:
            results = _LOWERINGS[node.kind](*operands, **_float_defaults(g, node) | node.settings)
        except UnknownDtype:
            raise
        except ConversionError as error:
            refusals[refusal(node, f"onnxruntime has no float64 kernel for {node.op_type}, and {error}")] = None
            return None
        return names(results if isinstance(results, list) else [results])[: len(node.results)]

    editor.sweep(g, rule)
    if refusals:
        raise UnsupportedOpsError(list(refusals))


def _float_defaults(g: GraphBuilder, node: Node) -> dict[str, float]:
    """Returns the schema's default for each float attribute of the node, so that no lowering has to repeat it."""
    schema = editor.as_call(g, node).schema
    assert schema is not None
    defaults = {name: attribute.default_value for name, attribute in schema.definition.attributes.items()}
    return {name: value.f for name, value in defaults.items() if value.type == onnx.AttributeProto.FLOAT}
