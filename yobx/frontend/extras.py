"""Checks that a front end's optional framework is installed, before a module that needs it is imported."""

from __future__ import annotations

import importlib.util

from yobx._errors import MissingFramework


def require_jax() -> None:
    _require("jax", "this model needs JAX", extra="jax")


def require_litert() -> None:
    _require("ai_edge_litert", "TFLite files need LiteRT", extra="tflite")


def require_pytorch() -> None:
    _require("torch", "this needs PyTorch", extra="torch")


def _require(module: str, need: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise MissingFramework.for_extra(need, extra)
