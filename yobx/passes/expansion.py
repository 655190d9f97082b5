"""Reads float32 arithmetic as a polynomial, so that a pattern is found however its sums and products are grouped."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from typing import TypeAlias, TypeVar

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.matching import NoMatch, coefficients, is_closed, number

#: Maps each product of variables, which are letters in alphabetical order, to its coefficient. "" is the constant.
Polynomial: TypeAlias = dict[str, np.ndarray]
_Found = TypeVar("_Found")

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Reciprocal")
_DEPTH, _DEGREE = 8, 3


class Expansion:
    """`variables` gives a letter to some values, and `inverses` to the reciprocals of some."""

    def __init__(self, g: GraphBuilder, variables: Mapping[str, str], inverses: Mapping[str, str] = {}) -> None:
        self._g, self._inverses = g, inverses
        self._read: dict[str, tuple[Polynomial, set[Node]]] = {
            name: ({letter: np.ones(())}, set()) for name, letter in variables.items()
        }

    def of(self, name: str, depth: int = _DEPTH) -> tuple[Polynomial, set[Node]]:
        """The value as a polynomial, and the nodes that compute it from the variables."""
        if name not in self._read:
            constant = coefficients(self._g, name)
            self._read[name] = self._computed(name, depth) if constant is None else ({"": constant}, set())
        return self._read[name]

    def furthest(
        self, start: Node, inner: Collection[Node], accept: Callable[[Polynomial, str], _Found | None]
    ) -> tuple[Node, _Found]:
        """The last node after `start` whose polynomial is accepted, if nothing else reads what leads to it.

        `inner` holds the nodes that compute the variables and belong to the pattern.
        """
        best, frontier = None, [start]
        for _ in range(_DEPTH):
            reached = []
            for node in frontier:
                with suppress(NoMatch):
                    polynomial, nodes = self.of(node.results[0]) if node is not start else ({}, set())
                    readers = editor.consumers(self._g, node.results[0])
                    reached += [r for r in readers if r.kind in ARITHMETIC and r.graph is start.graph]
                    found = accept(polynomial, node.results[0]) if polynomial else None
                    if found is not None and is_closed({*nodes, *inner}, node):
                        best = node, found
            frontier = list(dict.fromkeys(reached))
        if best is None:
            raise NoMatch
        return best

    def _computed(self, name: str, depth: int) -> tuple[Polynomial, set[Node]]:
        node = editor.producer(self._g, name, *ARITHMETIC)
        if node is None or not depth:
            raise NoMatch
        nodes = {node}

        def read(operand: str) -> Polynomial:
            polynomial, used = self.of(operand, depth - 1)
            nodes.update(used)
            return polynomial

        def inverse(operand: str) -> Polynomial:
            if operand in self._inverses:
                return {self._inverses[operand]: np.ones(())}
            divisor = read(operand)
            if divisor.keys() != {""} or not divisor[""].all():
                raise NoMatch
            return {"": 1 / divisor[""]}

        first, last = node.operands[0], node.operands[-1]
        if node.kind == "Reciprocal":
            return inverse(first), nodes
        if node.kind == "Pow":
            exponent = number(self._g, last)
            if exponent not in (2, 3) or self._g.get_shape(first) != self._g.get_shape(name):
                raise NoMatch
            return reduce(_product, [read(first)] * int(exponent)), nodes
        if node.kind in ("Mul", "Div"):
            return _product(read(first), read(last) if node.kind == "Mul" else inverse(last)), nodes
        sign = 1 if node.kind == "Add" else -1
        before = [] if node.kind == "Neg" else read(first).items()
        return _sum([*before, *((term, sign * c) for term, c in read(last).items())]), nodes


def is_close(polynomial: Polynomial, wanted: Mapping[str, float], tolerance: float = 3e-7) -> bool:
    """Whether it has these scalar coefficients, up to the rounding of float32 constants."""
    return polynomial.keys() == wanted.keys() and all(
        c.size == 1 and abs(c.item() - wanted[term]) <= tolerance * abs(wanted[term]) for term, c in polynomial.items()
    )


def _sum(terms: Iterable[tuple[str, np.ndarray]]) -> Polynomial:
    """Terms that cancel stay, since they would not for NaN."""
    total: Polynomial = {}
    for term, c in terms:
        total[term] = _combined(np.add, total[term], c) if term in total else c
    return total


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    if max(map(len, a)) + max(map(len, b)) > _DEGREE:
        raise NoMatch
    return _sum(("".join(sorted(s + t)), _combined(np.multiply, c, d)) for s, c in a.items() for t, d in b.items())


def _combined(ufunc: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if np.broadcast(a, b).size > max(a.size, b.size):  # A row and a column would give a whole table.
        raise NoMatch
    return np.asarray(ufunc(a, b))
