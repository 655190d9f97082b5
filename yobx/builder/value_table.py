"""The table of a model's values by name, which the main graph shares with its subgraphs."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from yobx._errors import ArgumentError
from yobx.builder.dtypes import DType, element_type
from yobx.builder.facts import Fact, Variable
from yobx.builder.operands import fingerprint
from yobx.builder.protocol import SMALL_CONSTANT_SIZE
from yobx.builder.symbols import Sizes, Symbols

#: The name of a constant that derives from no variable.
LITERAL_NAME = "const"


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
        #: The variable of each vector that has one, by its memory. It stays allocated, since `_facts` holds it.
        self._variables_of_vectors: dict[Hashable, Variable] = {}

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
        """Creates a variable that holds `array` without copying it. Its name gets a suffix if `name` is taken."""
        name = self.names.unique(name) if name in self else name
        return self._store(name, array, Variable(name))

    def constant(self, array: np.ndarray, variable: Variable | None = None) -> Fact:
        """Returns a constant with these contents, which derive from `variable`.

        Small arrays are copied, and equal ones of one variable share one initializer. A reshaped view of a vector
        keeps the vector's variable.
        """
        if variable is None and array.ndim > 1 and array.base is not None:
            variable = self._variables_of_vectors.get(_memory_of(array))
        if array.size > SMALL_CONSTANT_SIZE:
            return self._store_unnamed(array, variable)
        key = fingerprint(array), variable
        if key not in self._small_constants:
            self._small_constants[key] = self._store_unnamed(array.copy(), variable)
        return self._small_constants[key]

    def _store_unnamed(self, array: np.ndarray, variable: Variable | None) -> Fact:
        fact = self._store(self.names.unique(LITERAL_NAME), array, variable)
        fact.has_generated_name = True
        return fact

    def _store(self, name: str, array: np.ndarray, variable: Variable | None) -> Fact:
        element_type(array.dtype)  # This raises an error for a dtype that ONNX lacks.
        fact = self.define(name, array.dtype, array.shape)
        fact.array, fact.variable = array, variable
        if variable is not None and array.ndim == 1 and array.size:
            self._variables_of_vectors.setdefault(_memory_of(array), variable)
        return fact


def _memory_of(array: np.ndarray) -> Hashable:
    return array.ctypes.data, array.nbytes
