"""`onnx.reference`, with the operators that it gets wrong replaced. It follows ONNX's specification."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from yobx.builder.dtypes import as_array, as_texts
from yobx.parity.second_engine.loop import Loop
from yobx.parity.second_engine.operators import CORRECTIONS


def evaluator_for(
    model: onnx.ModelProto, extra: Sequence[type[OpRun]] = ()
) -> Callable[[Mapping[str, Any]], list[Any]]:
    evaluator = ReferenceEvaluator(model, new_ops=[*extra, *_OPERATORS])

    def run(feed: Mapping[str, Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            results = evaluator.run(None, {name: _plain(value) for name, value in feed.items()})
        return [*map(_plain, results)]

    return run


def _plain(value: Any) -> Any:
    """Strings as onnxruntime has them. A sequence stays a list."""
    return as_texts(as_array(value)) if isinstance(value, np.ndarray | np.generic) else value


def _operator(op_type: str, function: Callable[..., Any]) -> type[OpRun]:
    def run(self: Any, *operands: Any, **attributes: Any) -> tuple[np.ndarray, ...]:
        # `attributes` also has the defaults of the newest opset, which are not those of older ones.
        given = {attribute.name: attributes[attribute.name] for attribute in self.onnx_node.attribute}
        results = function(self.run_params["opsets"][""], *operands, **given)
        return tuple(map(np.asarray, results if isinstance(results, tuple) else [results]))[: len(self.output)]

    return type(op_type, (OpRun,), {"_run": run})


_OPERATORS: list[type[OpRun]] = [Loop, *(_operator(op_type, function) for op_type, function in CORRECTIONS.items())]
