"""Checks that a front end's optional framework is installed, before a module that needs it is imported."""

from __future__ import annotations

import importlib.util

from yobx._errors import MissingFramework

#: For each of yobx's extras, the module that it installs and the start of the error message.
_EXTRAS = {
    "jax": ("jax", "this model needs JAX"),
    "tflite": ("ai_edge_litert", "TFLite files need LiteRT"),
    "torch": ("torch", "this needs PyTorch"),
}


def require_extra(extra: str) -> None:
    module, need = _EXTRAS[extra]
    if importlib.util.find_spec(module) is None:
        raise MissingFramework(f"{need}, which is not installed: install yobx with its extra [{extra}]")
