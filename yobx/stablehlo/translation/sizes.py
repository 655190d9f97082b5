"""Dynamic sizes as formulas.

StableHLO computes a dynamic size with ordinary ops on int32 scalars. The walk follows that arithmetic here and writes
no nodes for it. So it can tell that two sizes are equal, and it writes only those that some node needs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

#: A size is a Python int wherever it is constant.
Size: TypeAlias = "int | Formula"


@dataclass(frozen=True, order=True)
class Atom:
    """A part of a size that is neither a sum nor a product."""

    text: str
    #: "axis" has a value and one of its axes as operands. "step" has a loop's iteration number, and "value" any int64
    #: scalar. The others have two sizes.
    kind: Literal["axis", "step", "value", "//", "max"] = field(compare=False)
    operands: tuple[Any, ...] = field(compare=False)

    @property
    def is_natural(self) -> bool:
        """Whether the atom is sure not to be negative."""
        if self.kind in ("//", "max"):
            return (all if self.kind == "//" else any)(map(is_natural, self.operands))
        return self.kind != "value"


class Formula:
    """A polynomial in atoms, which is not constant."""

    def __init__(self, terms: dict[tuple[Atom, ...], int]) -> None:
        #: The coefficient of each product of atoms. That of () is the constant term.
        self.terms = terms
        self._text = "+".join("*".join([str(factor), *(a.text for a in atoms)]) for atoms, factor in terms.items())

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms.items(), *terms_of(other).items()])

    def __mul__(self, other: Size) -> Size:
        return _sum((a + b, m * n) for a, m in self.terms.items() for b, n in terms_of(other).items())

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, divisor: int) -> Size:
        """Divides by a positive number. What is left under the division has coefficients from 0 to `divisor - 1`."""
        whole = _sum((atoms, factor // divisor) for atoms, factor in self.terms.items())
        rest = _sum((atoms, factor % divisor) for atoms, factor in self.terms.items())
        return (
            whole if isinstance(rest, int) else whole + size_from(Atom(f"({rest})//{divisor}", "//", (rest, divisor)))
        )

    def __mod__(self, divisor: int) -> Size:
        return self - self // divisor * divisor

    @property
    def atom(self) -> Atom | None:
        """The one atom that the formula is, if it is nothing more."""
        (atoms, factor), *others = self.terms.items()
        return atoms[0] if factor == len(atoms) == 1 and not others else None


def size_from(atom: Atom) -> Formula:
    return Formula({(atom,): 1})


def terms_of(size: Size) -> dict[tuple[Atom, ...], int]:
    return size.terms if isinstance(size, Formula) else {(): size}


def atoms_of(size: Size) -> Iterator[Atom]:
    """Yields the atoms, with those inside of others."""
    for atom in {atom for atoms in terms_of(size) for atom in atoms}:
        yield atom
        if atom.kind in ("//", "max"):
            yield from (inner for operand in atom.operands for inner in atoms_of(operand))


def is_natural(size: Size) -> bool:
    """Whether the size is sure not to be negative."""
    return all(factor >= 0 and all(atom.is_natural for atom in atoms) for atoms, factor in terms_of(size).items())


def larger(a: Size, b: Size) -> Size:
    if is_natural(a - b) or is_natural(b - a):
        return a if is_natural(a - b) else b
    a, b = sorted((a, b), key=repr)
    return size_from(Atom(f"max({a},{b})", "max", (a, b)))


def smaller(a: Size, b: Size) -> Size:
    return a + b - larger(a, b)


def _sum(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Size:
    total: Counter[tuple[Atom, ...]] = Counter()
    for atoms, factor in terms:
        total[tuple(sorted(atoms))] += factor
    kept = {atoms: factor for atoms, factor in sorted(total.items()) if factor}
    return Formula(kept) if any(kept) else kept.get((), 0)
