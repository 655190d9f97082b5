"""tf2onnx's functions and command, for scripts that were written against them."""

import importlib
from types import ModuleType

#: The version of tf2onnx whose names and arguments these are. Scripts compare it, or print it.
__version__ = "1.17.0"


def __getattr__(name: str) -> ModuleType:
    """On first use, since `python -m yobx.tf2onnx.convert` warns of a module that is imported already."""
    if name == "convert":
        return importlib.import_module(f"{__name__}.convert")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
