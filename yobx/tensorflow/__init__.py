"""The front end for TensorFlow and Keras. `converter` registers a converter for an op of your own.

Start at `loader`, which turns any source into a `TensorFlowModel`, and at `source_model`, which converts that.

    loading/, tf1/, safety/    read a model file, after checking what it would run
    tracing/                   turn a source into one concrete function, and run it
    analysis/                  answer questions about that function's graph
    translation/, ops/         walk the graph, with one converter for each op

Importing this package does not import TensorFlow, since `yobx` asks every front end whether it accepts a source.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yobx.tensorflow.registry import converter

__all__ = ["converter"]


def __getattr__(name: str) -> Any:
    if name == "converter":
        return importlib.import_module(f"{__name__}.registry").converter
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
