"""Says which inputs the values of a recorded run depend on, and lists the roles that those values play."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from yobx.frontend.op_behavior import Behavior
from yobx.frontend.operand_roles import Role
from yobx.frontend.tape import Step, Tape, Value


class Use(NamedTuple):
    """One role that a value plays in one step of a recorded run."""

    step: Step
    #: The role's position among those of the step.
    number: int
    role: Role

    @property
    def key(self) -> tuple[str, int]:
        """Identifies the use across runs and loop iterations."""
        return self.step.origin.path, self.number


class Dependencies:
    """A recorded run, with the inputs that each of its values depends on.

    A value that varies, and yet depends on no input's elements, follows from sizes alone.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self._inputs = {value: frozenset([position]) for position, value in enumerate(tape.inputs)}
        for step in tape.steps:
            found = [self._inputs[x] for x in step.inputs if x in self._inputs]
            if found and Behavior.MEASURES not in step.behavior:
                self._inputs.update(dict.fromkeys(step.outputs, found[0].union(*found[1:])))
        self.uses = list(self._uses())

    def inputs_of(self, value: Any) -> frozenset[int]:
        """Returns the positions of the inputs on whose elements a value depends. A plain number depends on none."""
        return self._inputs.get(value, frozenset()) if isinstance(value, Value) else frozenset()

    def dependents_of(self, position: int) -> set[Value]:
        return {value for value, inputs in self._inputs.items() if position in inputs}

    def discard(self) -> None:
        self.tape.discard()
        self._inputs, self.uses = {}, []

    def _uses(self) -> Iterator[Use]:
        for step in self.tape.steps:
            if any(x.varies for x in step.inputs):
                yield from (Use(step, number, role) for number, role in enumerate(step.roles()))


def numbers_in(item: Any) -> np.ndarray | None:
    """Returns a `Value` or a plain number as an array, or None if it is empty or holds no numbers."""
    array = item.data if isinstance(item, Value) else np.asarray(item)
    return array if isinstance(array, np.ndarray) and array.size and array.dtype.kind in "iufV" else None
