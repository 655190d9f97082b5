"""The reference engine: `onnx.reference`, with the operators that it gets wrong replaced, and with checks of operands.

Start at `evaluator_for` here. `operators` lists the replacements, and `rules` enforces ONNX's specification.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_dequantize_linear import DequantizeLinear_25

from yobx.builder.dtypes import as_array, as_texts
from yobx.parity.engines.reference.loop import Loop
from yobx.parity.engines.reference.operators import CORRECTIONS
from yobx.parity.engines.reference.rules import SpecificationError, check_operands


def evaluator_for(
    model: onnx.ModelProto, extra: Sequence[type[OpRun]] = (), *, strict: bool = True
) -> Callable[[Mapping[str, Any]], list[Any]]:
    """Returns a function that runs the model on inputs by name. `extra` are further operators.

    With `strict`, a node fails on operands that the specification forbids.
    """
    evaluator_type = _StrictEvaluator if strict else ReferenceEvaluator
    evaluator = evaluator_type(model, new_ops=[*extra, *_OPERATORS])

    def run(feed: Mapping[str, Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            results = evaluator.run(None, {name: _plain(value) for name, value in feed.items()})
        return [*map(_plain, results)]

    return run


class _StrictEvaluator(ReferenceEvaluator):
    """Checks each node's operands before it runs. `onnx.reference` evaluates bodies with this class too."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for node in self.rt_nodes_:
            if not node.domain and not node.has_linked_attribute:
                attributes = {name: getattr(node, name) for name in node.attributes_names_}
                check = partial(check_operands, node.op_type, self.opsets[""], attributes)
                node.run = partial(_run_checked, node.onnx_node, check, node.run)


def _run_checked(
    node: onnx.NodeProto, check: Callable[..., None], run: Callable[..., Any], *operands: Any, **options: Any
) -> Any:
    try:
        check(operands)
    except SpecificationError as error:
        raise SpecificationError(f"ONNX defines no result for the {node.op_type} {node.name!r}: {error}") from None
    return run(*operands, **options)


def _plain(value: Any) -> Any:
    """Converts a tensor to an array, with strings in the form that onnxruntime uses. A sequence stays a list."""
    return as_texts(as_array(value)) if isinstance(value, np.ndarray | np.generic) else value


def _operator(op_type: str, function: Callable[..., Any]) -> type[OpRun]:
    """Wraps a function of `CORRECTIONS` in the class that `onnx.reference` expects."""

    def run(self: Any, *operands: Any, **attributes: Any) -> tuple[np.ndarray, ...]:
        # `attributes` also has the defaults of the newest opset, which are not those of older ones.
        given = {attribute.name: attributes[attribute.name] for attribute in self.onnx_node.attribute}
        results = function(self.run_params["opsets"][""], *operands, **given)
        return tuple(map(np.asarray, results if isinstance(results, tuple) else [results]))[: len(self.output)]

    return type(op_type, (OpRun,), {"_run": run})


class DequantizeLinear(DequantizeLinear_25):
    """`onnx.reference` has none before opset 19. The later versions only take more."""


_OPERATORS: list[type[OpRun]] = [
    DequantizeLinear,
    Loop,
    *(_operator(op_type, function) for op_type, function in CORRECTIONS.items()),
]
