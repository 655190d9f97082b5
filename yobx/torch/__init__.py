"""The front end for PyTorch. `converter` registers a converter for an op of your own.

Start at `loader`, which turns any source into a `PyTorchModel`, and at `source_model`, which converts the model.

    loading/              reads a .pt2 file, after checking what it would run
    tracing/              exports a module with `torch.export`, and runs it
    analysis/             answers questions about the exported graph
    translation/, ops/    walk the graph, with one converter for each op
    valid_sizes/          finds the input sizes at which the trace computes what the module does
    remedies/             works out the arguments that get a module past a refusal
    internals/            holds every use of PyTorch's private API

Importing this package does not import PyTorch, since `yobx` asks every front end whether it accepts a source.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yobx.torch.registry import converter

__all__ = ["converter"]


def __getattr__(name: str) -> Any:
    if name == "converter":
        return importlib.import_module(f"{__name__}.registry").converter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
