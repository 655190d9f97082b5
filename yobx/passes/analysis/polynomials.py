"""Float32 arithmetic read as a polynomial, so that a pattern matches however its sums and products are grouped."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from typing import TypeAlias, TypeVar

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, coefficients, is_self_contained, number

#: Maps each term to its coefficient. A term is a product of one-letter variables in alphabetical order, and "" is the
#: constant term. So `2 * x * x * f + 3` is `{"fxx": 2, "": 3}`.
Polynomial: TypeAlias = dict[str, np.ndarray]
_Found = TypeVar("_Found")

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Reciprocal")
_MAX_DEPTH = 8
_MAX_DEGREE = 3


class PolynomialReader:
    """Reads values of a graph as polynomials in a few chosen values, and raises `NoMatch` for any other value.

    `variables` maps each chosen value to its letter. `inverses` maps a value to the letter of its reciprocal, which
    lets that value be a divisor.
    """

    def __init__(self, g: GraphBuilder, variables: Mapping[str, str], inverses: Mapping[str, str] = {}) -> None:
        self._g, self._inverses = g, inverses
        self._cache: dict[str, tuple[Polynomial, set[Node]]] = {
            name: ({letter: np.ones(())}, set()) for name, letter in variables.items()
        }

    def read(self, name: str, depth: int = _MAX_DEPTH) -> tuple[Polynomial, set[Node]]:
        """Returns `name` as a polynomial, and the nodes that compute it from the variables."""
        if name not in self._cache:
            constant = coefficients(self._g, name)
            self._cache[name] = self._read_producer(name, depth) if constant is None else ({"": constant}, set())
        return self._cache[name]

    def last_match(
        self, start: Node, inner: Collection[Node], accept: Callable[[Polynomial, str], _Found | None]
    ) -> tuple[Node, _Found]:
        """Searches the arithmetic after `start`, and returns the last node that matches, with the result of `accept`.

        `accept` takes the polynomial and the name of a node's result, and returns None to reject it. A node matches
        only if nothing outside the pattern reads the nodes that lead to it. `inner` holds the nodes that compute the
        variables and belong to the pattern.
        """
        best, frontier = None, [start]
        for _ in range(_MAX_DEPTH):
            reached = []
            for node in frontier:
                with suppress(NoMatch):
                    polynomial, nodes = self.read(node.results[0]) if node is not start else ({}, set())
                    consumers = editor.consumers(self._g, node.results[0])
                    reached += [user for user in consumers if user.kind in ARITHMETIC and user.graph is start.graph]
                    found = accept(polynomial, node.results[0]) if polynomial else None
                    if found is not None and is_self_contained({*nodes, *inner}, node):
                        best = node, found
            frontier = list(dict.fromkeys(reached))
        if best is None:
            raise NoMatch
        return best

    def _read_producer(self, name: str, depth: int) -> tuple[Polynomial, set[Node]]:
        node = editor.producer(self._g, name, *ARITHMETIC)
        if node is None or not depth:
            raise NoMatch
        nodes = {node}

        def read(operand: str) -> Polynomial:
            polynomial, used = self.read(operand, depth - 1)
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
        if node.kind == "Mul":
            return _product(read(first), read(last)), nodes
        if node.kind == "Div":
            return _product(read(first), inverse(last)), nodes
        sign = 1 if node.kind == "Add" else -1
        left_terms = [] if node.kind == "Neg" else read(first).items()
        right_terms = [(term, sign * c) for term, c in read(last).items()]
        return _sum([*left_terms, *right_terms]), nodes


def is_close(polynomial: Polynomial, wanted: Mapping[str, float], tolerance: float = 3e-7) -> bool:
    """Whether `polynomial` has the `wanted` terms and scalar coefficients, up to the rounding of float32 constants."""
    return polynomial.keys() == wanted.keys() and all(
        c.size == 1 and abs(c.item() - wanted[term]) <= tolerance * abs(wanted[term]) for term, c in polynomial.items()
    )


def _sum(terms: Iterable[tuple[str, np.ndarray]]) -> Polynomial:
    """Adds up like terms. A term whose coefficients cancel is kept, since `x - x` is not 0 where x is NaN."""
    total: Polynomial = {}
    for term, c in terms:
        total[term] = _combine_coefficients(np.add, total[term], c) if term in total else c
    return total


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    if max(map(len, a)) + max(map(len, b)) > _MAX_DEGREE:
        raise NoMatch
    return _sum(
        ("".join(sorted(term_a + term_b)), _combine_coefficients(np.multiply, c_a, c_b))
        for term_a, c_a in a.items()
        for term_b, c_b in b.items()
    )


def _combine_coefficients(ufunc: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if np.broadcast(a, b).size > max(a.size, b.size):  # A row and a column would broadcast to a whole matrix.
        raise NoMatch
    return np.asarray(ufunc(a, b))
