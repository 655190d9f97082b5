"""The checks that every conversion passes. Neither of them reads a weight."""

from __future__ import annotations

import onnx

from yobx._errors import ConversionError
from yobx._runtime import open_session
from yobx._text import brief
from yobx.builder.export import ExportedModel


def check_model(model: ExportedModel) -> list[str]:
    """Raises unless ONNX's checker accepts the model and onnxruntime loads it. Returns warnings."""
    data = model.with_weights_as_inputs().SerializeToString()
    try:
        onnx.checker.check_model(data, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ConversionError(f"the result fails the ONNX checker: {brief(error)}") from error
    if custom := model.custom_domains:
        return [f"The file holds custom ops ({', '.join(custom)}): onnxruntime loads it only with their library."]
    try:
        open_session(data, "DISABLE_ALL")
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        raise ConversionError(f"onnxruntime cannot load the result: {brief(error)}") from error
    return []
