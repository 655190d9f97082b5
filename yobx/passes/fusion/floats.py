"""Lets the fusions read float16 constants as they read float32 ones."""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import coefficients
from yobx.passes.analysis.polynomials import Polynomial, PolynomialReader

#: The dtypes in which patterns are fused.
_FUSED_DTYPES = (FLOAT32, FLOAT16)
#: A scale or a bias has no more elements than this.
_LONGEST_VECTOR = 1 << 17


def has_fused_dtype(g: GraphBuilder, name: str) -> bool:
    dtype = editor.fact(g, name).dtype
    return dtype is not None and dtype in _FUSED_DTYPES


def float_coefficients(g: GraphBuilder, name: str) -> np.ndarray | None:
    """Returns what `coefficients` does, for a float16 constant too."""
    fact = editor.fact(g, name)
    if fact.dtype != FLOAT16 or not fact.is_constant or not 0 < (fact.size or 0) <= _LONGEST_VECTOR:
        return coefficients(g, name)
    array = fact.reader()().astype(np.float64)
    return array if np.isfinite(array).all() else None


class FloatReader(PolynomialReader):
    """Reads float16 arithmetic as well."""

    def _read_producer(self, name: str, depth: int) -> tuple[Polynomial, set[Node]]:
        constant = float_coefficients(self._g, name)
        return super()._read_producer(name, depth) if constant is None else ({"": constant}, set())
