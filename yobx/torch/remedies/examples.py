"""Guesses an example input for a module from its first layer."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


class _Example(tuple[torch.Tensor]):
    def __repr__(self) -> str:
        (x,) = self
        dtype = "" if x.dtype == torch.float32 else f", dtype={x.dtype}"
        return f"(torch.ones({', '.join(map(str, x.shape))}{dtype}),)"


def guessed_inputs(module: nn.Module) -> tuple[torch.Tensor] | None:
    """Returns one tensor that the module's first layer with weights takes, if that is of a common kind."""
    layer: Any = next((x for x in module.modules() if any(y.ndim > 1 for y in x.parameters(recurse=False))), None)
    if isinstance(layer, nn.Embedding):
        return _Example([torch.ones(2, 8, dtype=torch.int64)])
    if isinstance(layer, nn.Linear):
        shape = [2, layer.in_features]
    elif isinstance(layer, nn.RNNBase):
        shape = [2, 8, layer.input_size]
    elif isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        shape = [2, layer.in_channels, *[32 if isinstance(layer, nn.Conv3d) else 224] * len(layer.kernel_size)]
    else:
        return None
    return _Example([torch.ones(shape, dtype=next(layer.parameters()).dtype)])
