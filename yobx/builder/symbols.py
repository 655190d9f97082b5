"""Symbolic sizes. The same computation on the same sizes always gives the same symbol."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import reduce
from typing import TypeAlias

from yobx._errors import ArgumentError

Size: TypeAlias = int | str
Sizes: TypeAlias = tuple[Size, ...]
#: Maps each product of symbols, sorted, to its coefficient.
_Polynomial: TypeAlias = dict[tuple[str, ...], int]

_PREFIX = "?"
#: A polynomial with more factors in all is not looked into again: repeated squaring would double it each time.
_MAX_FACTORS = 24


def is_anonymous(size: Size) -> bool:
    """Whether the builder made this symbol up, as opposed to a number or a name that the user gave."""
    return isinstance(size, str) and size.startswith(_PREFIX)


class Symbols:
    """Makes symbols. Sums and products keep their terms, so that they cancel and divide out again."""

    def __init__(self) -> None:
        self._count = 0
        self._derived: dict[Hashable, str] = {}
        self._polynomials: dict[str, _Polynomial] = {}
        self._maybe_negative: set[str] = set()
        self._broadcast_from: dict[Size, frozenset[Size]] = {}

    def fresh(self) -> str:
        self._count += 1
        return f"{_PREFIX}{self._count}"

    def derived(self, *key: Hashable) -> str:
        """The symbol for the size that `key` describes."""
        if key not in self._derived:
            self._derived[key] = self.fresh()
        return self._derived[key]

    def is_size(self, value: Size) -> bool:
        """Whether `value` is known not to be negative."""
        return value >= 0 if isinstance(value, int) else value not in self._maybe_negative

    def largest_coefficient(self, value: Size) -> int:
        return max(map(abs, self._terms(value).values()))

    def sum(self, values: Iterable[Size]) -> Size:
        total: Counter[tuple[str, ...]] = Counter()
        for value in values:
            total.update(self._terms(value))
        return self._name(total)

    def difference(self, a: Size, b: Size) -> Size:
        return self.sum([a, self.product([-1, b])])

    def product(self, values: Iterable[Size]) -> Size:
        return reduce(self._times, [1, *values])

    def quotient(self, dividend: Size, divisor: Size) -> Size | None:
        """The exact quotient, or None where the terms do not show that there is one."""
        if isinstance(dividend, int) and isinstance(divisor, int):
            return dividend // divisor if divisor and not dividend % divisor else None
        if dividend == divisor:
            return 1
        (below, number), *others = self._terms(divisor).items()
        terms = self._terms(dividend)
        if others or not number or any(c % number or Counter(below) - Counter(above) for above, c in terms.items()):
            return None
        return self._name({tuple((Counter(a) - Counter(below)).elements()): c // number for a, c in terms.items()})

    def floor_quotient(self, dividend: Size, divisor: Size) -> Size:
        """For two sizes, of which the second is not 0."""
        if isinstance(dividend, int) and isinstance(divisor, int):
            return dividend // divisor
        exact = self.quotient(dividend, divisor)
        return self.derived("/", dividend, divisor) if exact is None else exact

    def remainder(self, dividend: Size, divisor: int) -> int | None:
        """The remainder, where it is the same whatever the symbols are."""
        terms = self._terms(dividend)
        return None if any(names and c % divisor for names, c in terms.items()) else terms.get((), 0) % divisor

    def broadcast(self, *shapes: Sizes) -> Sizes:
        result: list[Size] = []
        for axis in range(-max(map(len, shapes)), 0):
            sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
            numbers = [size for size in sizes if isinstance(size, int)]
            if len(numbers) > 1:
                raise ArgumentError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
            if numbers or len(sizes) < 2:
                result.append(numbers[0] if numbers else next(iter(sizes), 1))
            else:  # Either of two symbols may be 1, so the result is neither.
                members = frozenset().union(*(self._broadcast_from.get(size, {size}) for size in sizes))
                result.append(self.derived("broadcast", members))
                self._broadcast_from[result[-1]] = members
        return tuple(result)

    def _terms(self, value: Size) -> _Polynomial:
        return {(): value} if isinstance(value, int) else self._polynomials.get(value) or {(value,): 1}

    def _times(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        total: Counter[tuple[str, ...]] = Counter()
        for left, m in self._terms(a).items():
            for right, n in self._terms(b).items():
                total[tuple(sorted(left + right))] += m * n
        return self._name(total)

    def _name(self, polynomial: _Polynomial) -> Size:
        terms = {names: c for names, c in sorted(polynomial.items()) if c}
        if not any(terms):
            return terms.get((), 0)
        (first, coefficient), *others = terms.items()
        if not others and coefficient == 1 and len(first) == 1:
            return first[0]
        symbol = self.derived(*terms.items())
        if sum(map(len, terms)) <= _MAX_FACTORS:
            self._polynomials[symbol] = terms
        if not all(c > 0 and all(map(self.is_size, names)) for names, c in terms.items()):
            self._maybe_negative.add(symbol)
        return symbol
