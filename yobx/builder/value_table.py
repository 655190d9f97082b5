"""The table of a model's values by name, which the main graph shares with its subgraphs."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from yobx._errors import ArgumentError
from yobx.builder.dtypes import DType, element_type
from yobx.builder.facts import SMALL_CONSTANT_SIZE, Fact
from yobx.builder.operands import fingerprint
from yobx.builder.symbols import Sizes, Symbols


class Names:
    """A set of names in use, which generates new ones."""

    def __init__(self) -> None:
        self._last_suffix: dict[str, int] = {}

    def unique(self, prefix: str) -> str:
        """Reserves and returns `prefix`, with a numeric suffix if it is taken."""
        name = prefix
        while name in self._last_suffix:
            self._last_suffix[prefix] += 1
            name = f"{prefix}_{self._last_suffix[prefix]}"
        self._last_suffix[name] = 0
        return name

    def reserve(self, name: str) -> None:
        self._last_suffix.setdefault(name, 0)


class Values:
    """Maps names to facts. A name whose node folded away stays valid: it maps to the fact that replaced it."""

    def __init__(self) -> None:
        self.names = Names()
        self.symbols = Symbols()
        self._facts: dict[str, Fact] = {}
        self._small_constants: dict[Hashable, Fact] = {}

    def __getitem__(self, name: str) -> Fact:
        try:
            return self._facts[name]
        except KeyError:
            raise ArgumentError(f"the graph has no value called {name!r}") from None

    def __contains__(self, name: str) -> bool:
        return name in self._facts

    def define(self, name: str, dtype: DType | None, shape: Sizes | None) -> Fact:
        """Creates a value, or raises `ArgumentError` if a value has that name already."""
        fact = Fact(name, ir.Value(name=name), dtype, shape)
        self.alias(name, fact)
        return fact

    def alias(self, name: str, fact: Fact) -> None:
        """Makes `name` refer to `fact`."""
        if name in self._facts:
            raise ArgumentError(f"the graph has a value called {name!r} already")
        self.names.reserve(name)
        self._facts[name] = fact

    def initializer(self, name: str, array: np.ndarray) -> Fact:
        """Creates a constant that holds `array` without copying it. Its name gets a suffix if `name` is taken."""
        element_type(array.dtype)  # This raises an error for a dtype that ONNX lacks.
        fact = self.define(self.names.unique(name) if name in self else name, array.dtype, array.shape)
        fact.array = array
        return fact

    def constant(self, array: np.ndarray, name: str = "const") -> Fact:
        """Returns a constant with these contents. Small arrays are copied, and equal ones share one initializer."""
        if array.size > SMALL_CONSTANT_SIZE:
            return self.initializer(self.names.unique(name), array)
        key = fingerprint(array)
        if key not in self._small_constants:
            self._small_constants[key] = self.initializer(self.names.unique(name), array.copy())
        return self._small_constants[key]
