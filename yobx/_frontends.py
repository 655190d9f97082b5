"""Chooses the front end for a source, without importing the other one's framework."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections import Counter
from types import ModuleType
from typing import Any, NamedTuple

from yobx._errors import ConversionError
from yobx._formats import Format, ModelFile
from yobx.parity import Port


class Inventory(NamedTuple):
    """What `yobx inspect` says of a source."""

    outputs: list[Port]
    ops: Counter[str]
    parameters: int


def frontend_for(source: Any, inputs: Any) -> ModuleType:
    """A module with the functions `trace`, `users_converters`, `build_graph` and `inventory`."""
    if not _is_pytorch(source, inputs):
        return importlib.import_module("yobx.tensorflow.frontend")
    require_pytorch()
    return importlib.import_module("yobx.torch.frontend")


def has_pytorch() -> bool:
    return importlib.util.find_spec("torch") is not None


def require_pytorch() -> None:
    if not has_pytorch():
        raise ConversionError("this needs PyTorch, which is not installed: install yobx with its extra [torch]")


def _is_pytorch(source: Any, inputs: Any) -> bool:
    if isinstance(source, ModelFile):
        return source.format is Format.PYTORCH
    torch = sys.modules.get("torch")  # Nothing can be PyTorch's before that is imported.
    if torch is None:
        return False
    if isinstance(getattr(source, "__self__", source), torch.nn.Module | torch.export.ExportedProgram):
        return True
    is_tensorflows = any(
        kind.__module__.startswith(("tensorflow", "keras", "tf_keras")) for kind in type(source).__mro__
    )
    return (
        callable(source) and not is_tensorflows and any(map(torch.is_tensor, torch.utils._pytree.tree_leaves(inputs)))
    )
