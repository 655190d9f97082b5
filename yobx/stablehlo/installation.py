"""Checks that JAX is there, before a module that needs it is imported."""

import importlib.util

from yobx._errors import MissingFramework


def require_jax() -> None:
    if importlib.util.find_spec("jax") is None:
        raise MissingFramework("this model needs JAX, which is not installed: install yobx with its extra [jax]")
