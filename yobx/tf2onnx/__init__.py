"""tf2onnx's functions and command, for scripts that were written against them."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """On first use, since `python -m yobx.tf2onnx.convert` warns of a module that is imported already."""
    if name == "convert":
        return importlib.import_module(f"{__name__}.convert")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
