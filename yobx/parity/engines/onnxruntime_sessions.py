"""Opens and runs onnxruntime sessions for yobx's checks."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

from yobx._timeouts import stopping_after
from yobx.builder.dtypes import as_texts

CPU = "CPUExecutionProvider"
#: The levels of onnxruntime's graph optimiser, from the lowest.
OPTIMIZATION_LEVELS = ("DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL")
_FATAL_ONLY = 4  # Errors arrive as exceptions, so logging them too would only repeat them.


def open_session(
    model: bytes | str,
    level: str = "ENABLE_ALL",
    provider: str = CPU,
    save_to: Path | None = None,
    *,
    fuses_pairs: bool = True,
) -> Any:
    """Loads a serialised model or a path, at a `level` of graph optimisation. `save_to` gets the optimised model."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The source needs those cores.
    if level == "DISABLE_ALL":  # Such sessions are many and brief, and each would start its own threads.
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    if not fuses_pairs:
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    if save_to is not None:
        options.optimized_model_filepath = str(save_to)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    session = onnxruntime.InferenceSession(model, options, providers=[provider], enable_fallback=False)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} did not start")
    return session


def run_session(session: Any, feeds: Mapping[str, Any], seconds: float | None = None) -> list[Any]:
    """Runs a session with a time limit. Unlike `session.run`, it also takes bfloat16, and strings held as bytes."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    with stopping_after(seconds, lambda: setattr(options, "terminate", True)):
        if all(entry.type != "tensor(bfloat16)" for entry in (*session.get_inputs(), *session.get_outputs())):
            plain = {name: as_texts(x) if isinstance(x, np.ndarray) else x for name, x in feeds.items()}
            return list(session.run(None, plain, options))
        values = {name: _to_ort_value(array) for name, array in feeds.items()}
        return [_from_ort_value(value) for value in session.run_with_ort_values(None, values, options)]


def _to_ort_value(array: np.ndarray) -> Any:
    element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    bits = np.array(array, order="C").view(f"u{array.itemsize}")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element_type)


def _from_ort_value(value: Any) -> np.ndarray:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())
