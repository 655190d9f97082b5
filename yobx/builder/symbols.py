"""Symbolic sizes. The same computation on the same sizes always gives the same symbol."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import reduce
from typing import TypeAlias

from yobx._errors import ArgumentError

Size: TypeAlias = int | str
Sizes: TypeAlias = tuple[Size, ...]
#: Maps each monomial, a sorted tuple of symbols, to its coefficient. The constant term has the key ().
_Polynomial: TypeAlias = dict[tuple[str, ...], int]

_ANONYMOUS_PREFIX = "?"
#: A polynomial with more factors than this in total becomes an opaque symbol. Without a limit, repeated squaring
#: would make polynomials grow exponentially.
_MAX_FACTORS = 24


def is_anonymous(size: Size) -> bool:
    """Whether `size` is a symbol that the builder generated, as opposed to a number or a name that the user gave."""
    return isinstance(size, str) and size.startswith(_ANONYMOUS_PREFIX)


class Symbols:
    """The symbols of one model. Sums and products are kept as polynomials, so that terms cancel and divide out."""

    def __init__(self) -> None:
        self._count = 0
        self._derived: dict[Hashable, str] = {}
        self._polynomials: dict[str, _Polynomial] = {}
        self._maybe_negative: set[str] = set()
        #: Maps the result of a broadcast to the sizes that went into it, so that their order does not matter.
        self._broadcast_from: dict[Size, frozenset[Size]] = {}

    def fresh(self) -> str:
        """Returns a new symbol, about which nothing is known."""
        self._count += 1
        return f"{_ANONYMOUS_PREFIX}{self._count}"

    def derived(self, *key: Hashable) -> str:
        """Returns the symbol for the computation that `key` describes, such as ("/", a, b). Equal keys share one."""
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
        return self._as_size(total)

    def difference(self, a: Size, b: Size) -> Size:
        return self.sum([a, self.product([-1, b])])

    def product(self, values: Iterable[Size]) -> Size:
        return reduce(self._times, [1, *values])

    def quotient(self, dividend: Size, divisor: Size) -> Size | None:
        """Returns the exact quotient, or None unless the divisor is a single term that divides every term."""
        if isinstance(dividend, int) and isinstance(divisor, int):
            return dividend // divisor if divisor and not dividend % divisor else None
        if dividend == divisor:
            return 1
        (divisor_symbols, divisor_coefficient), *other_terms = self._terms(divisor).items()
        if other_terms or not divisor_coefficient:
            return None
        divisor_powers = Counter(divisor_symbols)
        result: _Polynomial = {}
        for symbols, coefficient in self._terms(dividend).items():
            powers = Counter(symbols)
            if coefficient % divisor_coefficient or not divisor_powers <= powers:
                return None
            result[tuple((powers - divisor_powers).elements())] = coefficient // divisor_coefficient
        return self._as_size(result)

    def floor_quotient(self, dividend: Size, divisor: Size) -> Size:
        """Returns `dividend // divisor`. Neither may be negative, and the divisor must not be 0."""
        if isinstance(dividend, int) and isinstance(divisor, int):
            return dividend // divisor
        exact = self.quotient(dividend, divisor)
        return self.derived("/", dividend, divisor) if exact is None else exact

    def remainder(self, dividend: Size, divisor: int) -> int | None:
        """Returns the remainder if it is the same for all values of the symbols, and None otherwise."""
        terms = self._terms(dividend)
        return None if any(names and c % divisor for names, c in terms.items()) else terms.get((), 0) % divisor

    def broadcast(self, *shapes: Sizes) -> Sizes:
        """Returns the shape that `shapes` broadcast to, or raises `ArgumentError` if two static sizes conflict."""
        result: list[Size] = []
        for axis in range(-max(map(len, shapes)), 0):
            sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
            numbers = [size for size in sizes if isinstance(size, int)]
            if len(numbers) > 1:
                raise ArgumentError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
            if numbers:
                result.append(numbers[0])
            elif len(sizes) < 2:
                result.append(next(iter(sizes), 1))
            else:  # Any of the symbols may be 1 at run time, so the result needs a symbol of its own.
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
        return self._as_size(total)

    def _as_size(self, polynomial: _Polynomial) -> Size:
        """Returns the number or the symbol that equals the polynomial, and creates the symbol if it is new."""
        terms = {names: c for names, c in sorted(polynomial.items()) if c}
        if not any(terms):  # No term has a symbol.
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
