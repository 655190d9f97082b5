"""onnxruntime, as yobx uses it for checks."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

from yobx._timing import stopping_after
from yobx.builder.dtypes import as_texts

_FATAL_ONLY = 4  # Errors arrive as exceptions, so logging them too would only repeat them.


def open_session(model: bytes | str, *, optimize: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, feeds: Mapping[str, np.ndarray], seconds: float | None = None) -> list[np.ndarray]:
    """`session.run` with a time limit, for bfloat16 and for strings that are held as bytes too."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    with stopping_after(seconds, lambda: setattr(options, "terminate", True)):
        if all(entry.type != "tensor(bfloat16)" for entry in (*session.get_inputs(), *session.get_outputs())):
            return list(session.run(None, {name: as_texts(array) for name, array in feeds.items()}, options))
        values = {name: _to_value(array) for name, array in feeds.items()}
        return [_from_value(value) for value in session.run_with_ort_values(None, values, options)]


def _to_value(array: np.ndarray) -> Any:
    element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    bits = np.array(array, order="C").view(f"u{array.itemsize}")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element_type)


def _from_value(value: Any) -> np.ndarray:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())
