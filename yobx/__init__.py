"""Converts TensorFlow and Keras models, and PyTorch programs, to ONNX, and checks the result against the source."""

import importlib
from types import ModuleType

from yobx import builder
from yobx._api import convert_tf_function, optimize, to_onnx, verify
from yobx._errors import ConversionError, UnsupportedOpsError
from yobx._result import ConvertedModel
from yobx._version import VERSION as __version__
from yobx.parity import Report

__all__ = [
    "ConversionError",
    "ConvertedModel",
    "Report",
    "UnsupportedOpsError",
    "__version__",
    "builder",
    "convert_tf_function",
    "optimize",
    "to_onnx",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    """Imports the stand-in for tf2onnx, and with it TensorFlow, on first use."""
    if name == "tf2onnx":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
