"""Every use of Keras's private API on its PyTorch back end."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import keras
from keras.src import backend
from keras.src.backend.common.name_scope import current_path

__all__ = [
    "DRAW_DROPOUT_MASKS",
    "SEED_GENERATOR",
    "backend_function",
    "convolution_helper",
    "current_path",
    "takes_training",
]

#: Makes a `torch.Generator` from a seed.
SEED_GENERATOR = sys.modules["keras.src.backend.torch.random"], "torch_seed_generator"
#: Draws a recurrent cell's masks before the loop, even in inference. Without it the cell draws those that it needs.
DRAW_DROPOUT_MASKS = keras.layers.RNN, "_maybe_config_dropout_masks"


def convolution_helper(name: str, *parameters: str) -> Any:
    """Returns a private function behind convolutions and pools, or None if this release of Keras has it otherwise."""
    function = getattr(sys.modules[backend_function("nn", "conv").__module__], name, None)
    return function if function and tuple(inspect.signature(function).parameters) == parameters else None


def backend_function(group: str, name: str) -> Any:
    """Returns the back end's version of a function of `keras.ops`. Keras 3.16 has moved them into `ops`."""
    return getattr(getattr(getattr(backend, "ops", backend), group), name)


def takes_training(cell: Any) -> bool:
    return isinstance(cell, keras.Layer) and cell._call_has_training_arg
