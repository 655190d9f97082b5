"""Holds TFLite models in LiteRT's interpreter. A `Worker` calls these functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_contents: dict[int, bytes] = {}
#: For each model and set of kernels, an interpreter and the input shapes that it was prepared for.
_prepared: dict[int, dict[str, tuple[Any, list[tuple[int, ...]]]]] = {}


def add(key: int, content: bytes, unused: list[int]) -> None:
    """Stores a model, and drops the `unused` ones."""
    for other in unused:
        _contents.pop(other, None)
        _prepared.pop(other, None)
    _contents[key], _prepared[key] = content, {}


def run(key: int, resolver: str, feed: list[np.ndarray]) -> list[np.ndarray]:
    shapes = [x.shape for x in feed]
    # An interpreter that fails is not used again, and XNNPACK cannot follow every change of shape.
    interpreter, known = _prepared[key].pop(resolver, (None, None))
    if interpreter is None or known != shapes:
        interpreter = Interpreter(
            model_content=_contents[key], num_threads=1, experimental_op_resolver_type=OpResolverType[resolver]
        )
        for details, shape in zip(interpreter.get_input_details(), shapes, strict=True):
            if tuple(details["shape"]) != shape:
                interpreter.resize_tensor_input(details["index"], shape)
        interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), feed, strict=True):
        if x.size:
            interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    results = [_read(interpreter, details) for details in interpreter.get_output_details()]
    _prepared[key][resolver] = interpreter, shapes
    return results


def _read(interpreter: Any, details: dict[str, Any]) -> np.ndarray:
    if 0 in details["shape"]:  # Such a tensor may have no memory, which `get_tensor` takes for an error.
        return np.zeros(details["shape"], object if details["dtype"] == np.bytes_ else details["dtype"])
    if details["dtype"] == np.bytes_:
        return np.asarray(interpreter.get_tensor(details["index"]))
    return np.asarray(interpreter.tensor(details["index"])())  # A view, which is sent before the next call.
