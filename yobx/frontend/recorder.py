"""What the front ends share in order to run a source op by op onto a `Tape`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from yobx._text import brief
from yobx.builder.provenance import Origin
from yobx.frontend.tape import Compute, OpRejected, Roles, Tape, Value


class Recorder:
    """A subclass follows its framework's graph, runs each op, and reports it here."""

    def __init__(self, tape: Tape, as_data: Callable[[Any], Any]) -> None:
        """`as_data` turns one of the framework's tensors into an array, and returns anything else as it is."""
        self.tape, self._as_data = tape, as_data

    @contextmanager
    def running_op(self, origin: Origin, inputs: list[Value], roles: Roles) -> Iterator[None]:
        """Turns an error of the block, which runs one op, into `OpRejected`."""
        try:
            yield
        except Exception as error:  # A framework's errors share no narrower base class.
            self.tape.rejected = self.tape.add(origin, inputs, lambda data: (), (), roles=roles)
            raise OpRejected(brief(error), self.tape) from error

    def add_op(
        self, origin: Origin, inputs: list[Value], compute: Compute, tensors: Sequence[Any], draws: bool, roles: Roles
    ) -> list[Value]:
        """Records an op that has run and returned the framework's `tensors`. `compute` runs it again on other data."""
        results = self.tape.add(origin, inputs, compute, map(self._as_data, tensors), draws, roles).outputs
        for value, tensor in zip(results, tensors, strict=True):
            value.native = tensor
        return results

    def run_while(
        self,
        condition: Callable[[Sequence[Any]], Iterable[Value]],
        body: Callable[[Sequence[Any]], Sequence[Any]],
        carried: Sequence[Any],
        is_true: Callable[[Any], bool] = bool,
    ) -> tuple[Sequence[Any], list[Value]]:
        """Runs a while loop. Returns its final values, and the result of each test of its condition.

        The test that follows an iteration counts as part of that iteration, as it does in ONNX's Loop.
        """
        tests = [*condition(carried)]
        while is_true(tests[-1].data):
            with self.tape.iteration(len(tests) - 1):
                carried = body(carried)
                tests += condition(carried)
        self.tape.has_idle_loop |= len(tests) == 1
        return carried, tests
