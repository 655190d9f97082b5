"""What an op does with an operand, as far as that decides which inputs exercise a model.

A front end gives the roles of each op that it records. `verify` traces them back to the model's inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from yobx.frontend.op_catalog import entries_for


class Need(Enum):
    """A property without which an op rejects its operand, or returns garbage."""

    POSITIVE_DEFINITE = auto()
    INVERTIBLE = auto()
    PERMUTATION = auto()
    DISTINCT = auto()
    SORTED = auto()
    SAMPLE_RATE = auto()
    NUMERALS = auto()


# In a role, `operand` is a `Value` of the tape.


@dataclass(frozen=True)
class Index:
    """The operand picks among `size` rows. `size` may be an array that broadcasts to the operand."""

    operand: Any
    size: Any


@dataclass(frozen=True)
class Threshold:
    """The op treats the elements below `at` differently from those above it. `at` is a `Value` or a number."""

    operand: Any
    at: Any
    #: Whether the op tests for equality instead, as with a padding id.
    is_equality: bool = False


@dataclass(frozen=True)
class Landmarks:
    """The op has a rule of its own for each of these `values`, such as NaN, a divisor of 0, or a half in Round."""

    operand: Any
    values: tuple[float, ...]


@dataclass(frozen=True)
class Dividend:
    """The op divides the operand and keeps a whole number or the remainder, as with a hash or a time stamp."""

    operand: Any


@dataclass(frozen=True)
class Keys:
    """The operand is looked up among `keys`."""

    operand: Any
    keys: np.ndarray


@dataclass(frozen=True)
class Requirement:
    operand: Any
    need: Need


@dataclass(frozen=True)
class Cut:
    """The op cuts an axis of this `size` at a distance of `at` from one of its ends, as a slice does."""

    size: int
    at: int


Role: TypeAlias = Index | Threshold | Landmarks | Dividend | Keys | Requirement | Cut

NOT_FINITE = (np.nan, np.inf, -np.inf)
#: The values on which rules for rounding differ.
HALVES = (-2.5, -1.5, -1.0, -0.5, 0.5, 1.0, 1.5, 2.5)


def compared(a: Any, b: Any, is_equality: bool = False) -> Iterator[Role]:
    """Yields the roles in an op that compares two operands, of which either may be the threshold."""
    yield Threshold(a, b, is_equality)
    yield Threshold(b, a, is_equality)


def thresholds(operand: Any, *levels: Any) -> Iterator[Role]:
    """Yields a `Threshold` at each level that is not None."""
    return (Threshold(operand, level) for level in levels if level is not None)


def coordinates(indices: Any, shape: Sequence[int]) -> Role:
    """Returns the role of indices whose last axis holds coordinates into a tensor of this shape, as in GatherND."""
    return Index(indices, np.array(shape[: indices.data.shape[-1]]))


class RoleRules:
    """A front end's rules, each of which returns the roles of an op's operands."""

    def __init__(
        self, rules: Mapping[str, Callable[..., Iterable[Role]]], also_ignored: Sequence[type[Exception]] = ()
    ) -> None:
        """Each key of `rules` is a list of op types, in which * stands for any text.

        A rule may fail on operands that the op has rejected, so IndexError, ValueError and `also_ignored` only end it.
        """
        self._rules_for = cache(partial(entries_for, table=rules))
        self._ignored: tuple[type[Exception], ...] = (IndexError, ValueError, *also_ignored)

    def __contains__(self, op_type: str) -> bool:
        return bool(self._rules_for(op_type))

    def apply(self, op_type: str, *arguments: Any) -> list[Role]:
        """Calls each of the op type's rules with the arguments, and returns all their roles."""
        roles: list[Role] = []
        for rule in self._rules_for(op_type):
            with suppress(*self._ignored):
                roles += rule(*arguments)
        return roles
