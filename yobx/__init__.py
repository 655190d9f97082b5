"""Converts TensorFlow, Keras, TFLite, PyTorch and JAX models to ONNX, and checks the result against the source."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

from yobx._errors import ConversionError, UnsupportedOpsError
from yobx._version import VERSION as __version__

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

if TYPE_CHECKING:
    from yobx import builder
    from yobx._api import convert_tf_function, optimize, to_onnx, verify
    from yobx._result import ConvertedModel
    from yobx.parity import Report
else:

    def __getattr__(name: str) -> object:
        """Imports a public name or a subpackage on first use, since ONNX's packages take a second to load."""
        if name in __all__ and name != "builder":
            return globals().setdefault(name, getattr(importlib.import_module("yobx._api"), name))
        if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"yobx.{name}"):
            return importlib.import_module(f"yobx.{name}")
        raise AttributeError(f"module 'yobx' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
