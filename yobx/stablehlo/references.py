"""Finds the objects that a function refers to. They show which framework it is written for, and name its weights."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_MAX_OBJECTS = 20_000
_FRAMEWORKS = {"flax", "jax", "jaxlib", "keras", "numpy", "tensorflow", "tf_keras", "torch"}


def package_of(value: Any) -> str:
    """Returns the top-level package that a module, a function, a class or an object's class belongs to."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    owner = value if isinstance(value, FunctionType | type) else type(value)
    return str(owner.__module__).partition(".")[0]


def references(function: Any) -> Iterator[tuple[str, Any]]:
    """Yields the function and what it can reach, the nearest first, each with a path such as "params/dense/kernel"."""
    pending, seen = deque([("", function)]), {id(function): function}
    while pending and len(seen) < _MAX_OBJECTS:
        path, value = pending.popleft()
        yield path, value
        for name, part in _parts(path, value):
            if id(part) not in seen:
                seen[id(part)] = part
                pending.append((name, part))


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, partial):
        yield from (("", part) for part in (value.func, *value.args, *value.keywords.values()))
    elif isinstance(value, MethodType):
        yield from (("", value.__self__), ("", value.__func__))
    elif isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        yield from ((f"{path}/{key}".lstrip("/"), part) for key, part in items)
    elif package_of(value) in _FRAMEWORKS or isinstance(value, ModuleType | type):
        if callable(value) and "__wrapped__" in dir(value):
            yield path, value.__wrapped__
    elif isinstance(value, FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                yield name, cell.cell_contents
        yield from ((name, value.__globals__[name]) for name in _names(value.__code__) if name in value.__globals__)
    else:
        yield from _parts(path, getattr(value, "__dict__", {}))
        if callable(value):
            yield "", type(value).__call__


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
