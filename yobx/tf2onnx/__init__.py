"""A replacement for tf2onnx's functions and command, for scripts that were written against them.

`convert` has the functions, and `command` has the command line. Both describe the conversion as a `Job`, so start at
`jobs`. Most of the work is to name inputs and outputs as tf2onnx does, in `functions`, `files` and
`tflite_files`.
"""

import importlib
from types import ModuleType

#: The version of tf2onnx whose names and arguments these are. Scripts compare it, or print it.
__version__ = "1.17.0"


def __getattr__(name: str) -> ModuleType:
    """Imports `convert` lazily, since `python -m yobx.tf2onnx.convert` warns if that module is imported already."""
    if name == "convert":
        return importlib.import_module(f"{__name__}.convert")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
